//! `lakesweep erase`.

use lakesweep_shared::discover::Selection;
use lakesweep_shared::erasure::{Census, Mode, name_lines, page_key};
use lakesweep_shared::erasure_request::{Summary, certificate_key, request_ids};
use lakesweep_shared::people::{NearMatches, read_identifiers};
use lakesweep_shared::policy::{DAY_MS, OlderThan, Pattern};
use lakesweep_shared::report::ErasureState;
use lakesweep_shared::steps::erase::{self, Asked, Outcome, Prepared};
use lakesweep_shared::steps::local;
use lakesweep_shared::{Context, Error, Result, State, TableReport, count};
use serde_json::json;

use super::sweep::confirm;
use crate::args::PolicyFile;
use crate::output::Answer;
use crate::progress::Progress;
use crate::render::{printable, rewrite};

/// The flags that name a stored request, and those that make a new one.
const STORED: [&str; 3] = ["status", "request", "cancel"];
const NEW: [&str; 5] = ["tables", "column", "column_in", "ignore_column", "values"];

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    file: PolicyFile,
    /// The tables and paths to erase from. May be repeated
    #[arg(long, value_name = "GLOB", num_args = 1.., required_unless_present_any = STORED)]
    tables: Vec<Pattern>,
    /// The column that holds the identifiers; dots lead into structs. Repeat it for a key of several columns
    #[arg(long, value_name = "NAME", required_unless_present_any = STORED)]
    column: Vec<String>,
    /// What some of the tables call that column, or those columns. May be repeated
    #[arg(long, value_name = "GLOB=NAME[,NAME]", value_parser = column_in)]
    column_in: Vec<(Pattern, Vec<String>)>,
    /// A column of the file that has nothing to do with the tables' column of that name. May be repeated
    #[arg(long, value_name = "NAME")]
    ignore_column: Vec<String>,
    /// The identifiers, one a line or as CSV with a header: a local file or an s3:// URI
    #[arg(long, value_name = "FILE", required_unless_present_any = STORED)]
    values: Option<String>,
    /// Take values such as N/A or 0 for people's identifiers
    #[arg(long)]
    allow_placeholders: bool,
    /// Whether values that are only nearly an identifier are the same people (erase) or others (keep)
    #[arg(long, value_name = "erase|keep", value_parser = near_matches)]
    near_matches: Option<NearMatches>,
    /// Only scan for the identifiers, and change nothing
    #[arg(long, group = "mode")]
    verify_only: bool,
    /// Scan and count the rows, and change nothing
    #[arg(long, group = "mode")]
    dry_run: bool,
    /// Store the request, and leave the work to the next run
    #[arg(long, group = "mode")]
    store_only: bool,
    /// Take up an open request again, in place of making one
    #[arg(long, value_name = "ID", conflicts_with_all = NEW, conflicts_with_all = ["status", "cancel"])]
    request: Option<String>,
    /// Show where one request stands, or all of them
    #[arg(long, value_name = "ID", group = "mode", conflicts_with_all = NEW)]
    status: Option<Option<String>>,
    /// Withdraw an open request, and destroy its identifiers. Rows that have gone do not come back
    #[arg(long, value_name = "ID", group = "mode", conflicts_with_all = NEW)]
    cancel: Option<String>,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
}

fn column_in(text: &str) -> Result<(Pattern, Vec<String>), String> {
    let (tables, names) = text.rsplit_once('=').ok_or("write it as db.orders=customer_email")?;
    Ok((tables.parse()?, names.split(',').map(|name| name.trim().to_owned()).collect()))
}

fn near_matches(text: &str) -> Result<NearMatches, &'static str> {
    match text.to_lowercase().as_str() {
        "erase" => Ok(NearMatches::Erase),
        "keep" => Ok(NearMatches::Keep),
        _ => Err("use erase or keep"),
    }
}

pub async fn run(args: Args) -> Result<Answer> {
    let ctx = local::context(super::policy(&args.file.policy).await?).await?;
    if let Some(id) = &args.cancel {
        lakesweep_shared::erasure_request::cancel(&ctx.state, id).await?;
        return status(&ctx.state, Some(id.clone())).await;
    }
    let mut prepared = match (&args.request, &args.values) {
        (Some(id), _) => erase::take_up(ctx, id).await?,
        (None, Some(file)) => erase::prepare(ctx, asked(&args, file).await?).await?,
        (None, None) => return status(&ctx.state, args.status.flatten()).await,
    };
    let summary = &mut prepared.request.summary;
    summary.near_matches = args.near_matches.or(summary.near_matches);
    let (id, changes) = (summary.id.clone(), !args.verify_only && !args.dry_run);

    let is_shown = args.dry_run || (changes && !args.yes);
    let is_checked = !args.verify_only && args.request.is_none() && Census::is_needed(&prepared.request);
    let mut census = Census::default();
    if is_shown || is_checked {
        let _progress = Progress::start("counting rows");
        census = Census::take(&prepared.ctx, &prepared.request).await?;
        if is_checked && !args.allow_placeholders {
            census.check_no_placeholder(&prepared.request)?;
        }
    }
    let largest = census.largest(&prepared.request);
    let largest_said = largest
        .map(|(line, rows)| format!("The most that one identifier has is {}, on line {line}.", count(rows, "row")));
    if changes {
        ask(&prepared, &census, largest_said.as_deref(), args.yes)?;
        prepared.request.store(&prepared.ctx.state).await?;
    }
    if args.store_only {
        return status(&prepared.ctx.state, Some(id)).await;
    }

    prepared.ctx.dry_run = !changes;
    let mode = if args.verify_only { Mode::VerifyOnly } else { Mode::Now };
    let outcome = erase::run(&prepared, mode, &Progress::start("scanning")).await;
    let mut answer = answer(&prepared, &outcome, changes).await?;
    if let Some(((line, rows), said)) = largest.zip(largest_said).filter(|_| args.dry_run) {
        answer.json["most_rows"] = json!({"line": line, "rows": rows});
        answer.text = format!("{} {said}", answer.text);
    }
    Ok(answer)
}

async fn asked(args: &Args, file: &str) -> Result<Asked> {
    let sheet =
        read_identifiers(&super::read_file("values file", file, 64).await?, &args.column, args.allow_placeholders)
            .map_err(|why| Error::Usage(format!("{file}: {why}")))?;
    Ok(Asked {
        selection: Selection(args.tables.clone()),
        columns: args.column.clone(),
        columns_in: args.column_in.clone(),
        ignored: args.ignore_column.clone(),
        sheet,
    })
}

async fn answer(Prepared { ctx, request, .. }: &Prepared, outcome: &Outcome, changes: bool) -> Result<Answer> {
    let (id, missing, mut answer) = (&request.summary.id, &outcome.lines_not_found, Answer::of(&outcome.report));
    let [certificate, page] = [certificate_key(id), page_key(id)].map(|key| ctx.state.root.join(&key));
    answer.ok &=
        erase::is_settled(&outcome.report.tables) && (!changes || ctx.storage.size(&certificate).await?.is_some());
    let mut closing = Vec::new();
    if !missing.is_empty() {
        let asked = count(request.summary.identifiers as u64, "identifier");
        closing.push(format!(
            "Not found in any table: {} of {asked}, on {}.",
            missing.len(),
            name_lines(missing.clone())
        ));
    }
    closing.push(match (changes, answer.ok) {
        (true, true) => {
            (answer.json["certificate"], answer.json["certificate_page"]) = (json!(certificate), json!(page));
            format!("The erasure is complete, and its identifiers are destroyed. Certificate: {certificate}\nTo print: {page}")
        }
        (true, false) if outcome.report.tables.iter().flat_map(|table| &table.erasures).any(|own| own.state == ErasureState::Unproven) => {
            "The rows are gone, and the date by which AWS deletes their files has passed. S3 Tables allows no proof, so there is no certificate.".to_owned()
        }
        (true, false) => format!("The erasure is not complete. Later runs advance it; see `lakesweep erase --status {id}`."),
        (false, true) => "The scan found no trace.".to_owned(),
        (false, false) => "The tables are not shown to be free of the identifiers.".to_owned(),
    });
    answer.json["erasure"] = changes.then_some(id.as_str()).into();
    answer.json["lines_not_found"] = json!(missing);
    answer.text = format!("{}\n\n{}", answer.text, printable(&closing.join("\n")));
    Ok(answer)
}

fn expires_within_a_day(ctx: &Context, summary: &Summary) -> bool {
    let is_short = |age: &OlderThan| {
        ctx.now.duration_since(age.cutoff(ctx.now, &ctx.policy.timezone)).as_millis() < i128::from(DAY_MS / 24 * 23)
    };
    summary.tables.iter().map(|table| ctx.policy.terms(table)).any(|terms| {
        let ages =
            [terms.snapshots.and_then(|own| own.value.older_than), terms.orphans.and_then(|own| own.value.older_than)];
        ages.iter().flatten().any(|age| is_short(&age.value))
    })
}

fn describe(summary: &Summary) -> String {
    format!("{} by `{}`", count(summary.identifiers as u64, "identifier"), summary.key_columns().join("` and `"))
}

fn ask(
    Prepared { ctx, request, warnings }: &Prepared,
    census: &Census,
    largest: Option<&str>,
    yes: bool,
) -> Result<()> {
    warnings.iter().for_each(|warning| eprintln!("Warning: {}", printable(warning)));
    if expires_within_a_day(ctx, &request.summary) {
        eprintln!(
            "Warning: the policy expires history and orphans within a day, so writers and readers of these tables must be stopped."
        );
    }
    let names: Vec<_> = request.summary.tables.iter().map(|table| table.name.as_str()).collect();
    let shown = format!(
        "Erase {} from: {}\nThey have {}. {}",
        describe(&request.summary),
        names.join(", "),
        count(census.rows(), "row"),
        largest.unwrap_or_default()
    );
    if yes { Ok(()) } else { confirm(&printable(shown.trim_end()), "Erase? The rows cannot be brought back.") }
}

async fn status(state: &State, id: Option<String>) -> Result<Answer> {
    let ids = if let Some(id) = &id { vec![id.clone()] } else { request_ids(state).await? };
    let (mut lines, mut tables, mut fields) = (Vec::new(), Vec::<TableReport>::new(), json!({"erasure": id}));
    let mut is_closed = true;
    for own in &ids {
        let request = Summary::require(state, own).await?;
        lines.push(format!("Erasure {own}: {}", describe(&request)));
        for table in erase::status(state, &request).await? {
            lines.extend([table.name.clone()].into_iter().chain(rewrite::lines(&table)));
            match tables.iter_mut().find(|known| known.name == table.name) {
                Some(known) => known.absorb(table),
                None => tables.push(table),
            }
        }
        let certificate = state.root.join(&certificate_key(own));
        if state.storage().size(&certificate).await?.is_some() {
            lines.push(format!("Certificate: {certificate}"));
            fields["certificate"] = json!(id.as_ref().map(|_| &certificate));
        } else {
            is_closed &= request.cancelled.is_some();
        }
        lines.push(String::new());
    }
    fields["tables"] = json!(tables);
    let text = if ids.is_empty() { format!("No erasures in {}", state.root) } else { lines.join("\n") };
    Ok(Answer { ok: is_closed, ..Answer::plain(printable(&text), fields) })
}
