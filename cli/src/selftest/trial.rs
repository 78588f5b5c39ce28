//! Runs the jobs on the scratch tables, here or through the deployed machine, and judges what they leave.

use std::sync::Arc;

use lakesweep_shared::discover::find_one;
use lakesweep_shared::erasure_request::{cancel, certificate_key};
use lakesweep_shared::people::read_identifiers;
use lakesweep_shared::policy::Policy;
use lakesweep_shared::report::{RunReport, Status};
use lakesweep_shared::selftest::{Check, Job, Scratch, Verdict, ids_in, objects_under};
use lakesweep_shared::steps::erase::{self, Asked};
use lakesweep_shared::steps::execution::Execution;
use lakesweep_shared::steps::input::Input;
use lakesweep_shared::steps::local::{self, Options};
use lakesweep_shared::{Context, Error, Location, Result, undo};

use super::lake::Lake;
use super::tables::files_after;

pub struct Trial<'a> {
    pub lake: &'a Lake,
    pub state: Location,
    pub machine: Option<&'a str>,
    pub workgroup: Option<&'a str>,
}

pub fn title(job: Job) -> &'static str {
    match job {
        Job::Expiry => "Iceberg expiry",
        Job::Athena => "VACUUM on Athena",
        Job::Vacuum => "Delta vacuum",
        Job::Retention => "Iceberg retention",
        Job::Partitions => "Hive retention",
        Job::Folder => "folder retention",
        Job::Compaction => "compaction",
        Job::Erasure => "erasure",
        Job::Archive => "archiving",
        Job::Unarchive => "taking tags back",
        Job::Contract => "catalog commits",
    }
}

fn expect<T: PartialEq + std::fmt::Display>(what: &str, found: T, expected: T) -> Result<()> {
    if found == expected { Ok(()) } else { Err(Error::Failed(format!("{what}: {found}, and not {expected}"))) }
}

impl Trial<'_> {
    fn scratch(&self, jobs: &[Job]) -> Scratch {
        Scratch { jobs: jobs.to_vec(), ..self.lake.scratch.clone() }
    }

    async fn context(&self, jobs: &[Job]) -> Result<Context> {
        let ctx = self.lake.context(&self.scratch(jobs), &self.state).await?;
        let mut policy = Policy::clone(&ctx.policy);
        if let Some(workgroup) = self.workgroup {
            workgroup.clone_into(&mut policy.athena.workgroup);
        }
        Ok(Context { policy: Arc::new(policy), dry_run: false, ..ctx })
    }

    /// Runs the jobs or, given a run, undoes it in their tables.
    async fn run(&self, jobs: &[Job], undone: Option<&str>) -> Result<RunReport> {
        let (scratch, ctx) = (self.scratch(jobs), &self.context(jobs).await?);
        let selection = scratch.selection()?;
        let report = match (self.machine, undone) {
            (Some(machine), _) => {
                let input = Input { selftest: Some(scratch), undo: undone.map(str::to_owned), ..Input::default() };
                Execution::start(machine, &input).await?.follow(&*ctx.storage).await?
            }
            (None, Some(run)) => undo::run(ctx, run, &undo::Options { selection, ..Default::default() }).await?,
            (None, None) => local::run(ctx, &Options { selection, ..Options::default() }, &()).await,
        };
        report.error.clone().map_or(Ok(report), |error| Err(Error::Failed(error)))
    }

    async fn check_rows(&self, job: Job, expected: &[i64]) -> Result<()> {
        let ctx = &self.context(&[job]).await?;
        let table = find_one(ctx, &self.lake.scratch.name(job).parse().map_err(Error::Usage)?).await?;
        let ids = ids_in(ctx, &table).await?;
        expect("rows", ids.len(), expected.len())?;
        expect("rows that differ", ids.iter().zip(expected).filter(|(own, other)| own != other).count(), 0)
    }

    async fn check_files(&self, job: Job) -> Result<()> {
        if self.lake.is_in_table_bucket(job) {
            return Ok(());
        }
        let (storage, root) = (&*self.lake.storage, self.lake.scratch.location(job));
        let mut files = objects_under(storage, &root).await?;
        files.retain(|file| file.key.ends_with(".parquet") && !file.key.starts_with('_'));
        expect("data files", files.len(), files_after(job))?;
        let Some(tiers) = storage.tiers().filter(|_| matches!(job, Job::Archive | Job::Unarchive)) else {
            return Ok(());
        };
        let mut tagged = 0;
        for file in files {
            tagged += tiers.tags(&root.join(&file.key)).await?.map_or(0, |tags| tags.len());
        }
        expect("tagged files", tagged, usize::from(job == Job::Archive))
    }

    fn check_status(&self, job: Job, report: &RunReport) -> Result<()> {
        let name = self.lake.scratch.name(job);
        let table = report.tables.iter().find(|table| table.name == name);
        let table = table.ok_or_else(|| Error::Failed(format!("the run did not see {name}")))?;
        match &table.reason {
            Some(reason) => Err(Error::Failed(format!("{}: {reason}", table.status))),
            None => expect("the table's status", table.status, Status::Ok),
        }
    }

    async fn judge(&self, job: Job, report: &RunReport) -> Check {
        let days = self.lake.days;
        if report.ignored.iter().any(|table| table.name == self.lake.scratch.name(job)) && job != Job::Unarchive {
            return Check::new(title(job), Verdict::Skipped, "the deployment's policy has no rule that needs it");
        }
        let result = async {
            self.check_status(job, report)?;
            if report.dry_run {
                return self.check_rows(job, &days.ids_before(job)).await;
            }
            self.check_rows(job, &days.ids_after(job)).await?;
            self.check_files(job).await
        };
        match result.await {
            Ok(()) if report.dry_run => {
                Check::new(title(job), Verdict::Warning, "only planned, since the deployment is a dry run")
            }
            result => Check::of(title(job), None, result),
        }
    }

    async fn erase(&self) -> Check {
        let (job, columns) = (Job::Erasure, vec!["id".to_owned()]);
        let work = async {
            let sheet = read_identifiers(self.lake.days.person().to_string().as_bytes(), &columns, false);
            let (selection, sheet) = (self.scratch(&[job]).selection()?, sheet.map_err(Error::Usage)?);
            let asked = Asked { selection, columns, columns_in: Vec::new(), ignored: Vec::new(), sheet };
            let erase::Prepared { ctx, request, .. } = erase::prepare(self.context(&[job]).await?, asked).await?;
            request.store(&ctx.state).await?;
            let (report, id) = (self.run(&[job], None).await, &request.summary.id);
            let is_certified = matches!(ctx.storage.size(&self.state.join(&certificate_key(id))).await, Ok(Some(_)));
            if !is_certified {
                cancel(&ctx.state, id).await?;
            }
            let check = self.judge(job, &report?).await;
            if check.status == Verdict::Ok {
                expect("certificates", usize::from(is_certified), 1)?;
            }
            Ok(check)
        };
        work.await.unwrap_or_else(|error| Check::of(title(job), None, Err(error)))
    }

    async fn undo(&self, run: &str) -> Result<()> {
        let job = Job::Retention;
        self.check_status(job, &self.run(&[job], Some(run)).await?)?;
        self.check_rows(job, &self.lake.days.ids_before(job)).await
    }

    pub async fn run_all(&self, jobs: &[Job]) -> Result<Vec<Check>> {
        let together: Vec<_> = jobs.iter().copied().filter(|job| *job != Job::Erasure).collect();
        let (report, mut checks) = (self.run(&together, None).await?, Vec::new());
        for job in together {
            checks.push(self.judge(job, &report).await);
        }
        let has_passed = |job| checks.iter().any(|check| check.name == title(job) && check.status == Verdict::Ok);
        let (has_dropped, has_tagged) = (has_passed(Job::Retention), has_passed(Job::Archive));
        if has_dropped {
            checks.push(Check::of("undo", None, self.undo(&report.run).await));
        } else {
            checks.push(Check::new("undo", Verdict::Skipped, "retention has dropped nothing"));
        }
        if has_tagged {
            checks.push(self.judge(Job::Unarchive, &self.run(&[Job::Unarchive], None).await?).await);
        }
        if jobs.contains(&Job::Erasure) {
            checks.push(self.erase().await);
        }
        Ok(checks)
    }
}
