# shellcheck shell=bash
# Sourced by tests/run and .ci/run. Each function installs into the cache what is not there yet.

export LAKESWEEP_CACHE="${LAKESWEEP_CACHE:-$HOME/.cache/lakesweep}"
export CARGO_TARGET_DIR="$LAKESWEEP_CACHE/target"
export PATH="$LAKESWEEP_CACHE/venv/bin:$PATH"
mkdir -p "$LAKESWEEP_CACHE"

need() {
    command -v "$1" >/dev/null || {
        echo "$1 is not on PATH; it is needed $2." >&2
        exit 1
    }
}

install_python_packages() {
    if [[ ! -x "$LAKESWEEP_CACHE/venv/bin/pip" ]]; then
        python3 -c 'import sys; sys.exit(None if sys.version_info >= (3, 11) else "The tests need Python 3.11 or later.")'
        python3 -m venv "$LAKESWEEP_CACHE/venv"
    fi
    "$LAKESWEEP_CACHE/venv/bin/pip" install --quiet --disable-pip-version-check --requirement "$1"
}

install_tools() {
    local prefix="$LAKESWEEP_CACHE/tools" package action=create
    local packages=(terraform=1.15.5 terraform-provider-aws=6.46 tflint=0.62 trino-server=434 openjdk=17 minio-server=2025)
    [[ -d "$prefix/conda-meta" ]] && action=install
    for package in "${packages[@]}"; do
        if ! compgen -G "$prefix/conda-meta/${package/=/-}*.json" >/dev/null; then
            need micromamba "to install Terraform, Trino and MinIO"
            micromamba "$action" --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "${packages[@]}"
        fi
    done
    # PostgreSQL refuses to run as root, and nobody else can enter root's cache.
    local postgres="$LAKESWEEP_CACHE/postgres"
    [[ $EUID == 0 ]] && postgres=/tmp/lakesweep-postgres
    if ! { [[ -O "$postgres" ]] && compgen -G "$postgres/conda-meta/postgresql-18*.json" >/dev/null; }; then
        need micromamba "to install PostgreSQL"
        rm -rf "$postgres"
        micromamba create --yes --quiet --prefix "$postgres" --override-channels --channel conda-forge postgresql=18
    fi
    export JAVA_HOME="$prefix/lib/jvm"
}

install_jars() {
    local artifact name version
    for artifact in \
        org.apache.iceberg:iceberg-{spark-runtime-4.1_2.13,aws-bundle}:1.12.0 \
        org.xerial:sqlite-jdbc:3.54.1.0 \
        io.delta:delta-{spark_4.1_2.13,storage,kernel-api,kernel-defaults,kernel-unitycatalog}:4.4.1 \
        io.unitycatalog:unitycatalog-{client,hadoop}:0.6.0; do
        IFS=: read -r _ name version <<<"$artifact"
        if [[ ! -f "$LAKESWEEP_CACHE/jars/$name-$version.jar" ]]; then
            need mvn "to fetch Spark's jars"
            # Maven runs on the machine's own Java, which trusts the machine's certificates.
            env -u JAVA_HOME mvn --batch-mode --quiet org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy \
                -Dartifact="$artifact" -DoutputDirectory="$LAKESWEEP_CACHE/jars"
        fi
    done
    local wanted=tests/testbed/rest_server/pom.xml folder="$LAKESWEEP_CACHE/rest-jars"
    if ! cmp --silent "$wanted" "$folder/pom.xml"; then
        need mvn "to fetch the REST catalog's jars"
        rm -rf "$folder"
        env -u JAVA_HOME mvn --batch-mode --quiet --file "$wanted" \
            org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy-dependencies -DoutputDirectory="$folder"
        cp "$wanted" "$folder"
    fi
}
