//! Carries out plans for one environment. Calls run side by side and send reports; this one task
//! does all the recording, so nothing here is shared or locked.

mod audit;
mod contact;
mod firewall;
mod instances;
mod launches;
mod looks;
mod placing;
mod pools;
mod records;
mod volumes;

use std::sync::Arc;
use std::time::Duration;

use hostler_model::catalog::Catalog;
use hostler_model::environment::Brake;
use hostler_model::manifest::Object;
use hostler_model::ports::Ports;
use hostler_model::provider::{CloudError, CloudResult, ErrorKind, Failure, Group, Instance};
use hostler_model::storage::CloudVolume;
use hostler_model::volume::VolumeCall;
use hostler_store::{Result, Store};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout_at};
use tracing::Instrument;

use crate::Assignment;
use crate::cloud::Cloud;
use crate::plan::{Action, plan};
use crate::situation::{Situation, Step};
use crate::tenancy::Tenancy;

const SHUTDOWN_GRACE: Duration = Duration::from_secs(5);

/// What a call came back with.
enum Report {
    /// The number is that of the assignment under which the call was made.
    Identified(u64, CloudResult<String>),
    Catalog(u64, CloudResult<Catalog>),
    Image {
        image: String,
        arch: String,
        found: CloudResult<String>,
    },
    AuditPage(Vec<Instance>),
    Audited(CloudResult<audit::Audit>),
    Swept(CloudResult<Vec<Failure>>),
    Started {
        nonce: String,
        outcome: CloudResult<launches::Answer>,
    },
    Searched {
        nonce: String,
        last: bool,
        outcome: CloudResult<launches::Found>,
    },
    Looked(looks::Look<Instance>),
    OptionsSet {
        ticket: u64,
        id: String,
        options: Object,
        outcome: CloudResult<()>,
    },
    VolumePage(Vec<CloudVolume>),
    VolumesAudited(CloudResult<audit::Audit>),
    LookedAtVolumes(looks::Look<CloudVolume>),
    VolumeCalled {
        ticket: u64,
        id: String,
        call: VolumeCall,
        outcome: CloudResult<()>,
    },
    Acted {
        step: Step,
        ticket: u64,
        ids: Vec<String>,
        outcome: CloudResult<Vec<Failure>>,
    },
    Groups(CloudResult<Vec<Group>>),
    GroupEnsured {
        name: String,
        outcome: CloudResult<Group>,
    },
    RulesWritten {
        name: String,
        outcome: CloudResult<()>,
    },
    GroupDeleted {
        id: String,
        outcome: CloudResult<()>,
    },
}

pub struct Executor {
    store: Store,
    tenancy: Arc<Tenancy>,
    name: String,
    cloud: Cloud,
    assignment: u64,
    situation: Situation,
    /// The revision up to which orders have been read. None before the first read.
    orders_read: Option<i64>,
    /// By-products that the latest sweep could not delete.
    unswept: Vec<String>,
    /// When old records were last deleted.
    pruned: Option<Instant>,
    calls: JoinSet<()>,
    reports: mpsc::Sender<Report>,
}

/// How a loop ended.
pub struct Exit {
    /// Calls that create, and may still be acting.
    pub unanswered: usize,
}

impl Executor {
    /// Runs until the assignment's sender is dropped, or the environment is to go to another server.
    pub async fn run(
        tenancy: Arc<Tenancy>,
        assignment: &mut watch::Receiver<Assignment>,
    ) -> Result<Exit> {
        let (first, store, name) =
            (assignment.borrow_and_update().clone(), &tenancy.store, tenancy.name.clone());
        let environment = store.read().await?.environment(&name).await?;
        let (reports, mut inbox) = mpsc::channel(4);
        let orders = store.orders(&name);
        let mut this = Self {
            store: store.clone(),
            tenancy: tenancy.clone(),
            pruned: None,
            name,
            cloud: tenancy.cloud(&first),
            assignment: 0,
            situation: Situation::new(first.configured, environment, Instant::now()),
            orders_read: None,
            unswept: Vec::new(),
            calls: JoinSet::new(),
            reports,
        };
        loop {
            let next = this.pass().await?;
            // Orders are read on every pass, so one whose wake-up is lost waits only this long.
            let latest = Instant::now() + this.situation.configured.config.audit_interval;
            tokio::select! {
                biased;
                changed = assignment.changed() => match changed {
                    Ok(()) => {
                        let new = assignment.borrow_and_update().clone();
                        this.reassign(new);
                    }
                    Err(_) => return this.wind_down(&mut inbox).await,
                },
                () = tenancy.revoked() => return this.wind_down(&mut inbox).await,
                Some(report) = inbox.recv() => {
                    this.record(report).await?;
                    for _ in 0..inbox.len() {
                        let Ok(report) = inbox.try_recv() else { break };
                        this.record(report).await?;
                    }
                }
                () = orders.notified() => {}
                () = sleep_until(next.map_or(latest, |next| next.min(latest))) => {}
            }
            while let Some(ended) = this.calls.try_join_next() {
                if let Err(panic) = ended {
                    // Its report will never come.
                    tracing::error!(%panic, "a call failed");
                    return Err(hostler_model::invalid!("a call ended with no report").into());
                }
            }
        }
    }

    /// Plans and acts once, and says when to do so again.
    async fn pass(&mut self) -> Result<Option<Instant>> {
        self.refresh().await?;
        let now = Instant::now();
        let mut plan = plan(&self.situation, now);
        let mut records_changed = false;
        for action in std::mem::take(&mut plan.actions) {
            records_changed |= matches!(
                action,
                Action::Launch(_)
                    | Action::TendPool(_)
                    | Action::Expire
                    | Action::CreateVolumes { .. }
                    | Action::StopWaitingToEmpty(_)
                    | Action::Refuse { .. }
                    | Action::SetBrake(_)
                    | Action::FinishDestroy
            );
            self.execute(action, &plan.leftovers).await?;
        }
        if records_changed {
            return Ok(Some(now));
        }
        self.publish(&plan).await?;
        Ok(plan.next)
    }

    async fn execute(&mut self, action: Action, leftovers: &[String]) -> Result<()> {
        match action {
            Action::Identify => self.identify(),
            Action::LoadCatalog => self.load_catalog(),
            Action::FindImage { image, arch } => self.find_image(image, arch),
            Action::Audit => self.audit(),
            Action::Sweep => self.sweep(),
            Action::Launch(placement) => self.launch(*placement).await?,
            Action::Replay { nonce } => self.start(nonce),
            Action::Search { nonce, last } => self.search(nonce, last),
            Action::Refuse { spec, cause } => self.refuse(&spec, &cause).await?,
            Action::Look { ids, verify } => {
                let ticket = self.situation.agenda.begin(Step::Look, &ids);
                self.look(ticket, ids, verify, Report::Looked);
            }
            Action::LookAtVolumes { ids, verify } => {
                let ticket = self.situation.volumes.agenda.begin(Step::Look, &ids);
                self.look(ticket, ids, verify, Report::LookedAtVolumes);
            }
            Action::SetOptions { id, options } => self.set_options(id, options),
            Action::StopWaitingToEmpty(count) => self.stop_waiting_to_empty(count).await?,
            Action::CreateVolumes { most, zone } => self.create_volumes(most, &zone).await?,
            Action::CallVolume { id, call } => self.call_volume(id, call),
            Action::AuditVolumes => self.audit_volumes(),
            Action::Stop(ids) => {
                self.act(Step::Stop, ids, async |cloud, ids| cloud.stop(&ids).await)
            }
            Action::Release(ids) => {
                self.act(Step::Release, ids, async |cloud, ids| cloud.release(&ids).await);
            }
            Action::Regroup { id, join, leave } => self.regroup(id, join, leave),
            Action::AssignAddress { id } => self.assign_address(id),
            Action::ListGroups => self.list_groups(),
            Action::EnsureGroup { name } => self.ensure_group(name),
            Action::WriteRules { name, id, open, close } => self.write_rules(name, id, open, close),
            Action::DeleteGroup { id } => self.delete_group(id),
            Action::TendPool(name) => self.tend_pool(&name).await?,
            Action::Expire => self.expire().await?,
            Action::SetBrake(brake) => self.set_brake(brake).await?,
            Action::FinishDestroy => self.finish_destroy(leftovers).await?,
        }
        Ok(())
    }

    async fn record(&mut self, report: Report) -> Result<()> {
        match report {
            Report::Identified(assignment, outcome) => self.identified(assignment, outcome).await?,
            Report::Catalog(assignment, outcome) => {
                self.catalog_loaded(assignment, outcome).await?
            }
            Report::Image { image, arch, found } => self.image_found(image, arch, found).await?,
            Report::AuditPage(instances) => self.observe(&instances, &[]).await?,
            Report::Audited(outcome) => self.audited(outcome).await?,
            Report::Swept(outcome) => self.swept(outcome),
            Report::Started { nonce, outcome } => self.started(&nonce, outcome).await?,
            Report::Searched { nonce, last, outcome } => {
                self.searched(&nonce, last, outcome).await?
            }
            Report::Looked(look) => self.looked(look).await?,
            Report::OptionsSet { ticket, id, options, outcome } => {
                self.options_set(ticket, &id, &options, outcome).await?
            }
            Report::VolumePage(volumes) => self.observe_volumes(&volumes, &[]).await?,
            Report::VolumesAudited(outcome) => self.volumes_audited(outcome).await?,
            Report::LookedAtVolumes(look) => self.looked_at_volumes(look).await?,
            Report::VolumeCalled { ticket, id, call, outcome } => {
                self.volume_called(ticket, &id, &call, outcome).await?
            }
            Report::Acted { step, ticket, ids, outcome } => {
                self.acted(step, ticket, &ids, outcome).await?
            }
            Report::Groups(outcome) => self.groups_listed(outcome),
            Report::GroupEnsured { name, outcome } => self.group_ensured(name, outcome),
            Report::RulesWritten { name, outcome } => self.rules_written(name, outcome),
            Report::GroupDeleted { id, outcome } => self.group_deleted(id, outcome),
        }
        Ok(())
    }

    fn spawn<F: Future<Output = Report> + Send + 'static>(
        &mut self,
        call: impl FnOnce(Cloud) -> F,
    ) {
        let (call, reports) = (call(self.cloud.clone()), self.reports.clone());
        // Sending fails only once the loop has ended.
        self.calls.spawn(async move { _ = reports.send(call.await).await }.in_current_span());
    }

    /// Every failed call passes through here.
    fn heed(&mut self, error: &CloudError) {
        if error.kind == ErrorKind::Unauthorized {
            self.situation.doubt_credential(Instant::now());
        }
    }

    fn reassign(&mut self, assignment: Assignment) {
        let now = Instant::now();
        self.cloud = self.tenancy.cloud(&assignment);
        self.assignment += 1;
        let situation = &mut self.situation;
        situation.configured = assignment.configured;
        situation.try_again(now);
        situation.reconnect(now);
        situation.audit_now(now);
    }

    async fn wind_down(&mut self, inbox: &mut mpsc::Receiver<Report>) -> Result<Exit> {
        let deadline = Instant::now() + SHUTDOWN_GRACE;
        while self.situation.starts_in_flight > 0
            && let Ok(Some(report)) = timeout_at(deadline, inbox.recv()).await
        {
            self.record(report).await?;
        }
        self.calls.shutdown().await;
        let in_doubt = self.situation.flights.values().filter(|flight| flight.in_doubt).count();
        Ok(Exit { unanswered: self.situation.starts_in_flight + in_doubt })
    }

    async fn set_brake(&mut self, brake: Brake) -> Result<()> {
        let mut transaction = self.store.begin(&self.name).await?;
        transaction.ledger.environment.brake = brake;
        if brake == Brake::Held {
            transaction.ledger.note_environment("braked: many instances went missing at once");
        }
        transaction.commit().await.map(drop)
    }

    async fn finish_destroy(&mut self, groups_left: &[String]) -> Result<()> {
        let mut transaction = self.store.begin(&self.name).await?;
        let ledger = &mut transaction.ledger;
        (ledger.environment.destroying, ledger.environment.abandoned) = (false, false);
        // Only now: before, the rules would have been taken from groups that kept instances are in.
        ledger.environment.ports = Ports::default();
        ledger.environment.brake = Brake::Armed;
        ledger.environment.leftovers = [groups_left, &self.unswept].concat();
        match ledger.environment.leftovers.as_slice() {
            [] => ledger.note_environment("destroyed"),
            left => ledger.note_environment(format!("destroyed, except: {}", left.join("; "))),
        }
        transaction.commit().await.map(drop)
    }
}
