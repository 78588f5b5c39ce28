//! A stored request. One record holds the identifiers and lasts until the erasure is complete; the other holds none.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;

use futures::future::try_join_all;
use jiff::Timestamp;
use lakesweep_core::storage::remove_any_drafts;
use lakesweep_core::{Error, Result, Table, clock};
use lakesweep_people::columns::Binding;
use lakesweep_people::{Identifier, NearMatches, People};
use serde::{Deserialize, Serialize};

use crate::state::{check_id, run_id};
use crate::sweep::apply::destroy_record;
use crate::veil::Veil;
use crate::{Context, State};

const OPEN: &str = "erasures/open";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Summary {
    pub id: String,
    pub created: Timestamp,
    /// The key's first column, and its others.
    pub column: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub more_columns: Vec<String>,
    pub identifiers: usize,
    /// Under their present names.
    pub tables: Vec<Table>,
    /// One for each table. A request of version 1 has none, and goes by names.
    #[serde(default)]
    pub bindings: Vec<Binding>,
    #[serde(default)]
    pub near_matches: Option<NearMatches>,
    #[serde(default)]
    pub cancelled: Option<Timestamp>,
}

#[derive(Clone)]
pub struct Request {
    pub summary: Summary,
    /// The key of the [`Veil`].
    secret: String,
    pub people: Arc<People>,
}

#[derive(Serialize, Deserialize)]
struct Open<'a> {
    /// As it was when the request was made.
    summary: Cow<'a, Summary>,
    secret: Cow<'a, str>,
    identifiers: Cow<'a, [Identifier]>,
}

pub fn certificate_key(id: &str) -> String {
    format!("erasures/{id}/certificate.json")
}

fn open_key(id: &str) -> String {
    format!("{OPEN}/{id}.json")
}

impl Summary {
    fn key(id: &str) -> String {
        format!("erasures/{id}/request.json")
    }

    pub async fn load(state: &State, id: &str) -> Result<Option<Self>> {
        check_id("request", id)?;
        state.load(&Self::key(id)).await
    }

    pub async fn require(state: &State, id: &str) -> Result<Self> {
        let absent = || Error::Usage(format!("there is no erasure `{id}` in {}", state.root));
        Self::load(state, id).await?.ok_or_else(absent)
    }

    pub async fn save(&self, state: &State) -> Result<()> {
        state.clone().with_veil(Veil::default()).save(&Self::key(&self.id), self).await
    }

    pub fn key_columns(&self) -> Vec<String> {
        [std::slice::from_ref(&self.column), &self.more_columns].concat()
    }

    pub fn position_of(&self, table: &str) -> Option<usize> {
        self.tables.iter().position(|own| own.name == table)
    }

    pub fn binding(&self, position: usize) -> Binding {
        let by_name = || Binding { asked_as: self.tables[position].name.clone(), ..Binding::default() };
        self.bindings.get(position).cloned().unwrap_or_else(by_name)
    }

    /// Gives each table the name that its location now goes by. Answers whether any has changed.
    fn follow_renames(&mut self, present: &[Table]) -> bool {
        self.bindings = (0..self.tables.len()).map(|position| self.binding(position)).collect();
        let mut is_changed = false;
        for table in self.tables.iter_mut().filter(|table| table.entry.is_some()) {
            let lies_there = |other: &&Table| {
                other.kind == table.kind && other.entry.is_some() && other.locations.first() == table.locations.first()
            };
            let there: Vec<_> = present.iter().filter(lies_there).collect();
            if let [renamed] = there[..]
                && renamed.name != table.name
            {
                (*table, is_changed) = (renamed.clone(), true);
            }
        }
        is_changed
    }
}

impl Request {
    pub fn new(columns: &[String], tables: Vec<Table>, bindings: Vec<Binding>, identifiers: Vec<Identifier>) -> Self {
        let (created, secret) = (clock::now(), format!("{}{}", clock::new_id().simple(), clock::new_id().simple()));
        let summary = Summary {
            id: run_id(created, &clock::new_id().to_string()),
            created,
            column: columns[0].clone(),
            more_columns: columns[1..].to_vec(),
            identifiers: identifiers.len(),
            tables,
            bindings,
            near_matches: None,
            cancelled: None,
        };
        Self { summary, secret, people: Arc::new(People::new(identifiers, columns.len())) }
    }

    /// `None` once it is certified or cancelled.
    pub async fn load(state: &State, id: &str) -> Result<Option<Self>> {
        let state = &state.clone().with_veil(Veil::default());
        let Some(open) = state.load::<Open>(&open_key(id)).await? else { return Ok(None) };
        let summary = Summary::load(state, id).await?.unwrap_or_else(|| open.summary.into_owned());
        let people = People::new(open.identifiers.into_owned(), 1 + summary.more_columns.len());
        let is_open = summary.cancelled.is_none();
        Ok(is_open.then(|| Self { summary, secret: open.secret.into_owned(), people: Arc::new(people) }))
    }

    pub fn asks_the_same(&self, other: &Self) -> bool {
        fn values(request: &Request) -> HashSet<(&str, &[String])> {
            request.people.identifiers.iter().map(|own| (own.value.as_str(), &own.rest[..])).collect()
        }
        let tables = |Self { summary, .. }: &Self| {
            let names: Vec<_> = summary.tables.iter().map(|table| table.name.clone()).collect();
            (summary.key_columns(), names)
        };
        let binds_the_same = |(own, other): (&Binding, &Binding)| {
            let columns = own.columns.iter().flatten().zip(other.columns.iter().flatten());
            own.columns.is_empty() || (own.identity == other.identity && columns.into_iter().all(|(a, b)| a.is(b)))
        };
        tables(self) == tables(other)
            && self.summary.bindings.iter().zip(&other.summary.bindings).all(binds_the_same)
            && values(self) == values(other)
    }

    pub async fn store(&self, state: &State) -> Result<()> {
        remove_any_drafts(&state.root.join(OPEN)).await;
        self.summary.save(state).await?;
        let (summary, identifiers) = (Cow::Borrowed(&self.summary), Cow::Borrowed(&self.people.identifiers[..]));
        let open = Open { summary, secret: self.secret.as_str().into(), identifiers };
        state.save_private(&open_key(&self.summary.id), &open).await
    }

    pub fn veil(requests: &[Self]) -> Veil {
        let mut veil = Veil::default();
        requests.iter().for_each(|request| veil.add(&request.secret, request.people.clone()));
        veil
    }
}

/// Destroys a request's identifiers, with their versions and with any copy that a killed write has left.
pub async fn destroy_identifiers(state: &State, id: &str) -> Result<()> {
    remove_any_drafts(&state.root.join(OPEN)).await;
    destroy_record(state, &open_key(id)).await
}

/// Withdraws an open request. Rows that have gone do not come back.
pub async fn cancel(state: &State, id: &str) -> Result<()> {
    let mut summary = Summary::require(state, id).await?;
    if state.storage().size(&state.root.join(&certificate_key(id))).await?.is_some() {
        return Err(Error::Usage(format!("the erasure {id} is complete, so there is nothing to cancel")));
    }
    summary.cancelled.get_or_insert_with(clock::now);
    summary.save(state).await?;
    destroy_identifiers(state, id).await
}

/// The ids of the open requests, oldest first.
pub async fn open_ids(state: &State) -> Result<Vec<String>> {
    let objects = state.storage().children(&state.root.join(OPEN), "").await?.objects;
    let mut ids: Vec<_> =
        objects.iter().filter_map(|object| object.key.strip_suffix(".json").map(str::to_owned)).collect();
    ids.sort();
    Ok(ids)
}

/// The ids of all requests, oldest first.
pub async fn request_ids(state: &State) -> Result<Vec<String>> {
    let folders = state.storage().children(&state.root.join("erasures"), "").await?.folders;
    let mut ids: Vec<_> =
        folders.iter().map(|folder| folder.trim_end_matches('/').to_owned()).filter(|id| id != "open").collect();
    ids.sort();
    Ok(ids)
}

impl Context {
    /// Whatever is saved or logged from here on hides the identifiers of these requests.
    pub fn with_erasures(self, requests: Vec<Request>) -> Self {
        Self { state: self.state.with_veil(Request::veil(&requests)), erasures: Arc::new(requests), ..self }
    }
}

/// The context with every open request.
pub async fn attach(ctx: Context) -> Result<Context> {
    let ids = open_ids(&ctx.state).await?;
    attach_these(ctx, &ids).await
}

/// The context with those of the requests that are still open.
pub async fn attach_these(ctx: Context, ids: &[String]) -> Result<Context> {
    let requests = try_join_all(ids.iter().map(|id| Request::load(&ctx.state, id))).await?;
    Ok(ctx.with_erasures(requests.into_iter().flatten().collect()))
}

/// The context with its requests' tables under their present names. With `save`, later steps find them so too.
pub async fn follow_renames(ctx: Context, save: bool) -> Result<Context> {
    let Some(catalog) = ctx.catalog.as_ref().filter(|_| !ctx.erasures.is_empty()) else { return Ok(ctx) };
    let (present, mut requests) = (catalog.inventory().await?.tables, Vec::clone(&ctx.erasures));
    for request in &mut requests {
        if request.summary.follow_renames(&present) && save {
            request.summary.save(&ctx.state).await?;
        }
    }
    Ok(ctx.with_erasures(requests))
}
