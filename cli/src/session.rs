//! A command's connection to a coordinator: a remote one, the holder of the local state, or one in this very process.

use std::{cell::Cell, time::Duration};

use backon::{BackoffBuilder as _, ConstantBuilder, ExponentialBackoff, ExponentialBuilder, Retryable as _};
use baton_proto::RunId;
use futures::FutureExt as _;
use tokio::time::{Instant, sleep};

use crate::{
    client::Client,
    error::{Error, Kind, Result, Transient},
    interrupt::Interrupts,
    local::{Holder, LocalRole, LocalServer},
    output,
    settings::Settings,
    show,
};

/// A server that has never answered is probably not just restarting.
const FIRST_PATIENCE: Duration = Duration::from_secs(2);
const SHORTEST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// How often a coordinator that is otherwise well may break off one answer.
const MAX_BREAKS: u32 = 3;

/// What a command needs of the local state, if no other process holds it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum StateAccess {
    Read,
    Write,
    Work,
}

pub struct Session {
    settings: Settings,
    need: StateAccess,
    client: Client,
    route: CoordinatorRoute,
    has_answered: bool,
    following: Option<RunId>,
    has_lost_patience: bool,
}

/// Where requests go.
enum CoordinatorRoute {
    /// To the server at this index in the settings.
    Remote(usize),
    /// To the other process that holds the local state.
    Holder(Holder),
    /// To a coordinator in this process.
    InProcess(Box<LocalServer>),
    /// Nowhere, because reconnecting failed.
    Lost,
}

/// A series of failed requests.
pub struct Outage {
    since: Option<Instant>,
    pauses: ExponentialBackoff,
    breaks: u32,
    announced: bool,
}

impl Default for Outage {
    fn default() -> Self {
        // Each pause is about a quarter of the outage so far, so a short outage is soon seen to end.
        let pauses = ExponentialBuilder::new().with_factor(1.25).without_max_times();
        let pauses = pauses.with_min_delay(SHORTEST_PAUSE).with_max_delay(LONGEST_PAUSE).build();
        Self { since: None, pauses, breaks: 0, announced: false }
    }
}

impl Outage {
    pub fn end(&mut self) {
        if std::mem::take(self).announced {
            output::note("the coordinator is back");
        }
    }
}

impl Session {
    pub async fn open(settings: &Settings, need: StateAccess) -> Result<Self> {
        let (client, route) =
            if settings.servers.is_empty() { local(settings, need).await? } else { remote(settings, 0)? };
        let has_answered = settings.servers.is_empty();
        Ok(Self {
            settings: settings.clone(),
            need,
            client,
            route,
            has_answered,
            following: None,
            has_lost_patience: false,
        })
    }

    pub async fn require(&mut self, need: StateAccess) -> Result<()> {
        if need > self.need {
            self.need = need;
            if matches!(self.route, CoordinatorRoute::InProcess(_)) {
                self.reconnect().await?;
            }
        }
        Ok(())
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    pub fn is_local(&self) -> bool {
        self.settings.servers.is_empty()
    }

    /// The other process that holds the local state.
    pub fn holder(&self) -> Option<&Holder> {
        match &self.route {
            CoordinatorRoute::Holder(holder) => Some(holder),
            _ => None,
        }
    }

    pub fn set_following(&mut self, run: &RunId) {
        self.has_answered = true;
        self.following = Some(run.clone());
    }

    /// Makes a request that is safe to repeat, until it is answered or patience runs out.
    pub async fn call<T>(&mut self, request: impl AsyncFnMut(&Client) -> Result<T>) -> Result<T> {
        self.download(&Cell::new(0), request).await
    }

    /// The same for a request that goes on where it broke off. Patience starts anew whenever it has raised `progress`.
    pub async fn download<T>(
        &mut self,
        progress: &Cell<u64>,
        mut request: impl AsyncFnMut(&Client) -> Result<T>,
    ) -> Result<T> {
        let mut outage = Outage::default();
        loop {
            let before = progress.get();
            match request(&self.client).await {
                Ok(answer) => {
                    self.has_answered = true;
                    outage.end();
                    return Ok(answer);
                }
                Err(error) => {
                    if progress.get() > before {
                        outage.end();
                    }
                    self.recover(error, &mut outage).await?;
                }
            }
        }
    }

    /// Waits and reconnects for another try, or returns the error if there should be none.
    pub async fn recover(&mut self, error: Error, outage: &mut Outage) -> Result<()> {
        let Some(how) = error.transient else { return Err(error) };
        if how == Transient::Broken && self.client.answers().await {
            outage.breaks += 1;
            if outage.breaks >= MAX_BREAKS {
                return Err(Error::new(Kind::Corrupt, error.message).hint(
                    "it answers other requests, so a stored blob may be missing or corrupt; its log has the cause",
                ));
            }
        }
        let lasted = outage.since.get_or_insert_with(Instant::now).elapsed();
        let is_there = self.has_answered || how != Transient::Unsent;
        let patience = if is_there { self.settings.patience } else { self.settings.patience.min(FIRST_PATIENCE) };
        let next_is_untried = matches!(self.route, CoordinatorRoute::Remote(index) if !self.has_answered && index + 1 < self.settings.servers.len());
        if lasted >= patience && !next_is_untried {
            self.has_lost_patience = true;
            return Err(error.hint(if self.is_local() {
                "run `baton doctor`"
            } else {
                "check BATON_SERVER, and that the coordinator runs; `baton doctor` tells more"
            }));
        }
        if is_there && lasted >= LONGEST_PAUSE && !std::mem::replace(&mut outage.announced, true) {
            let cause = self.unwritable_home().unwrap_or(error).message;
            output::note(format_args!("{cause}; trying again for up to {}", show::duration(patience)));
        }
        sleep(outage.pauses.next().unwrap_or(LONGEST_PAUSE)).await;
        match &self.route {
            CoordinatorRoute::InProcess(station) if station.holds() => Ok(()),
            _ => self.reconnect().await,
        }
    }

    /// Whether the state is local, and cannot be written.
    pub fn is_read_only(&self) -> bool {
        self.unwritable_home().is_some()
    }

    fn unwritable_home(&self) -> Option<Error> {
        self.settings.home().ok().filter(|_| self.is_local())?.check_writable().err().map(Into::into)
    }

    /// Names the cause and the fix, if a request to write may have failed on a full or read-only state folder.
    pub fn with_cause(&self, error: Error) -> Error {
        let may_follow = self.need > StateAccess::Read && error.kind == Kind::Unreachable;
        let Some(cause) = may_follow.then(|| self.unwritable_home()).flatten() else { return error };
        let hints: Vec<_> = [cause.hint, error.hint].into_iter().flatten().collect();
        Error::new(error.kind, format!("{}; so: {}", cause.message, error.message)).hint(hints.join("; "))
    }

    /// Lets gc remove even blobs that were used in the last hour, if this process holds the local state.
    pub fn waive_gc_grace(&self) {
        if let CoordinatorRoute::InProcess(station) = &self.route {
            station.waive_gc_grace();
        }
    }

    /// Moves on to the next server, or to whoever holds the local state now, which may be this process.
    pub async fn reconnect(&mut self) -> Result<()> {
        let had_holder = self.holder().is_some();
        (self.client, self.route) = match std::mem::replace(&mut self.route, CoordinatorRoute::Lost) {
            CoordinatorRoute::Remote(index) => remote(&self.settings, (index + 1) % self.settings.servers.len())?,
            route => {
                if let CoordinatorRoute::InProcess(station) = route {
                    station.stop().await;
                }
                local(&self.settings, self.need).await?
            }
        };
        if had_holder && self.holder().is_none() && self.following.is_some() {
            output::note("the process that held the local state has left; this one carries on");
        }
        Ok(())
    }

    /// Waits for a part of this process to fail. This method is safe to cancel.
    pub async fn failed(&mut self) -> Error {
        match &mut self.route {
            CoordinatorRoute::InProcess(station) => station.failed().await,
            _ => std::future::pending().await,
        }
    }

    /// What an interrupt means for the run that is being followed.
    pub fn interrupted(&self) -> Option<Error> {
        let run = self.following.as_ref()?;
        let stopped = |message: String| Error::new(Kind::Interrupted, message);
        let watch = format!("follow it with `baton watch {run}`, or end it with `baton cancel {run}`");
        Some(match &self.route {
            CoordinatorRoute::Remote(_) => stopped(format!("run {run} goes on")).hint(watch),
            CoordinatorRoute::Holder(holder) => {
                stopped(format!("run {run} goes on while process {} does", holder.pid)).hint(watch)
            }
            _ => stopped(format!("run {run} keeps its finished nodes; those that were running will start again"))
                .hint(format!("carry it on with: baton resume {run}")),
        })
    }

    /// Lets the family of the run that is followed, and other runs' attempts, finish first. An interrupt stops only that
    /// family, and the next one all.
    pub async fn close(self, interrupts: &Interrupts) {
        let CoordinatorRoute::InProcess(mut station) = self.route else { return };
        let own = self.following.as_ref();
        let patience = self.settings.patience;
        if let Some(own) = own.filter(|_| !self.has_lost_patience) {
            tokio::select! {
                biased;
                () = interrupts.first() => {}
                () = station.carry_family_on(own, patience) => {}
            }
        }
        match interrupts.first().now_or_never() {
            _ if self.has_lost_patience => {}
            None => tokio::select! {
                () = interrupts.first() => {}
                () = station.serve_until_idle(None, patience) => {}
            },
            Some(()) if own.is_some() && station.running_beside(own) > 0 => tokio::select! {
                () = interrupts.second() => {}
                () = station.serve_until_idle(own, patience) => {}
            },
            Some(()) => {}
        }
        station.stop().await;
    }
}

pub fn remote_client(settings: &Settings, index: usize) -> Result<Client> {
    let token = settings.token.clone().ok_or_else(|| {
        Error::settings("a server is set, but no token").hint("set BATON_TOKEN, or unset BATON_SERVER to work locally")
    })?;
    Client::new(&settings.servers[index], token, settings.ca_file.as_deref())
}

fn remote(settings: &Settings, index: usize) -> Result<(Client, CoordinatorRoute)> {
    Ok((remote_client(settings, index)?, CoordinatorRoute::Remote(index)))
}

/// Connects to the process that holds the local state, or else starts what `need` calls for in this one.
async fn local(settings: &Settings, need: StateAccess) -> Result<(Client, CoordinatorRoute)> {
    let began = Instant::now();
    let mut announced = false;
    let announce = |busy: &Error, _| {
        if began.elapsed() >= FIRST_PATIENCE && !std::mem::replace(&mut announced, true) {
            output::note(format_args!("{}; waiting for it", busy.message));
        }
    };
    (|| Box::pin(try_local(settings, need)))
        .retry(ConstantBuilder::new().with_delay(SHORTEST_PAUSE).without_max_times())
        .when(|error| error.was_not_sent() && began.elapsed() < settings.patience)
        .notify(announce)
        .await
}

async fn try_local(settings: &Settings, need: StateAccess) -> Result<(Client, CoordinatorRoute)> {
    let home = settings.home()?;
    let holder = home.holder();
    let pid = holder.as_ref().map_or("another process".to_owned(), |holder| format!("process {}", holder.pid));
    if let Some(holder) = holder {
        let client = holder.client()?;
        if client.answers().await {
            return Ok((client, CoordinatorRoute::Holder(holder)));
        }
    }
    let part = if need == StateAccess::Read {
        if !home.database().exists() {
            return Err(Error::new(Kind::NotFound, format!("there are no runs in {}", home.0.display()))
                .hint("start one with `baton run PLAN`, or set BATON_SERVER to reach a coordinator"));
        }
        LocalRole::Reader
    } else {
        home.create()?;
        home.check_writable()?;
        let Some(lock) = home.try_lock()? else {
            let silent = format!("{pid} holds the state in {} and does not answer", home.0.display());
            return Err(Error::transient(Transient::Unsent, silent).hint("if it is suspended, continue it or end it"));
        };
        if need == StateAccess::Work { LocalRole::Runner(lock) } else { LocalRole::Writer(lock) }
    };
    let station = LocalServer::start(settings, part).await?;
    Ok((station.client.clone(), CoordinatorRoute::InProcess(Box::new(station))))
}
