//! Runs the provider contract against a live cloud.
//!
//! [`Suite::prepare`] only reads, and says what the rest would create. [`Suite::run`] goes through
//! the chosen parts and cleans up. The provider is not trusted to keep to its mark, so the suite
//! removes only what a creation returned or what carries one of its own nonces.

mod cleanup;
mod faults;
mod made;
mod parts;
mod patience;
mod report;
mod rule;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use hostler_model::config::{EnvironmentConfig, FirewallMode};
use hostler_model::launch::LaunchRequest;
use hostler_model::manifest::{Interface, Manifest, Object};
use hostler_model::provider::Provider;
use hostler_provisioner::Cloud;
use strum::IntoEnumIterator;
use tokio::sync::Mutex;
use uuid::Uuid;

pub use faults::Faults;
pub use report::{Finding, Leftover, Plan, Report, Verdict};
pub use rule::{Part, Rule};

use made::Holdings;
use report::{Outcome, Unmet};

/// One to keep for later parts, one to stop, and one to stop beside an id that is gone.
pub const FEWEST_INSTANCES: u32 = 3;

/// A mark that no environment has had, and as long as a mark may be.
pub fn fresh_mark() -> String {
    format!("check-{}", &Uuid::new_v4().simple().to_string()[..26])
}

/// A provider in one account, under two fresh marks.
pub struct Subject {
    pub manifest: Manifest,
    pub config: EnvironmentConfig,
    pub mark: String,
    /// Under `mark`. Its HTTP passes through `faults`.
    pub provider: Arc<dyn Provider>,
    pub faults: Arc<Faults>,
    /// Under the other mark, with state of its own. It only reads.
    pub neighbour: Arc<dyn Provider>,
}

pub struct Choices {
    pub parts: BTreeSet<Part>,
    /// How many the `instances` part starts.
    pub instances: u32,
    /// How long the cloud may take to show one change.
    pub patience: Duration,
    /// What a running instance's options are changed to, and back from.
    pub live_options: Option<Object>,
    pub volume_options: Object,
}

pub struct Suite {
    subject: Subject,
    choices: Choices,
    cloud: Cloud,
    neighbour: Cloud,
    /// What every launch starts from. Without it, nothing is created.
    template: OnceCell<LaunchRequest>,
    closed_group: OnceCell<String>,
    /// A running instance that the parts share.
    shared: RefCell<Option<String>>,
    holdings: RefCell<Holdings>,
    /// Held during a step that would leave things in doubt if it were cut off.
    uninterrupted: Mutex<()>,
    interrupted: Cell<bool>,
    findings: RefCell<Vec<Finding>>,
    on_finding: Box<dyn Fn(&Finding)>,
}

impl Suite {
    pub fn new(
        subject: Subject,
        choices: Choices,
        on_finding: impl Fn(&Finding) + 'static,
    ) -> Self {
        let cloud =
            |provider: &Arc<_>| Cloud::new(Arc::clone(provider), subject.config.call_timeout);
        Self {
            cloud: cloud(&subject.provider),
            neighbour: cloud(&subject.neighbour),
            subject,
            choices,
            template: OnceCell::new(),
            closed_group: OnceCell::new(),
            shared: RefCell::default(),
            holdings: RefCell::default(),
            uninterrupted: Mutex::default(),
            interrupted: Cell::new(false),
            findings: RefCell::default(),
            on_finding: Box::new(on_finding),
        }
    }

    /// Runs the `account` part. None where the rest would create nothing.
    pub async fn prepare(&self) -> Option<Plan> {
        let template = self.account().await?;
        self.template.get_or_init(|| template);
        self.plan()
    }

    /// Runs the other parts until they end or `interruption` comes, and cleans up.
    pub async fn run(&self, interruption: impl Future<Output = ()>) {
        let interrupted = async {
            interruption.await;
            self.interrupted.set(true);
            self.uninterrupted.lock().await
        };
        let why = tokio::select! {
            () = self.run_parts() => "an earlier rule is broken",
            _ = interrupted => "the check was interrupted",
        };
        Part::iter().filter(|part| *part != Part::Cleanup).for_each(|part| self.skip(part, why));
        self.subject.faults.disarm();
        if self.plan().is_some() {
            self.clean_up().await;
        }
        self.skip(Part::Cleanup, "nothing was created");
    }

    /// What is known so far, so it also serves where `run` was cut short.
    pub fn report(&self) -> Report {
        let (findings, holdings) = (self.findings.borrow().clone(), self.holdings.borrow());
        let (left, interrupted) = (holdings.leftovers(), self.interrupted.get());
        let all_hold = findings.iter().all(|one| one.verdict != Verdict::Failed);
        let stopped = holdings.released.as_ref().filter(|one| one.why_left.is_none());
        Report {
            mark: self.subject.mark.clone(),
            ok: all_hold && left.is_empty() && !interrupted,
            interrupted,
            plan: self.plan(),
            findings,
            left,
            unconfirmed: stopped.map(|one| one.id.clone()),
        }
    }

    async fn run_parts(&self) {
        if self.template.get().is_none() {
            return;
        }
        for part in Part::iter() {
            if let Some(why) = self.why_not(part) {
                self.skip(part, &why);
                continue;
            }
            let finished = match part {
                Part::Account | Part::Cleanup => continue,
                Part::Instances => self.instances().await,
                Part::LostReplies => self.lost_replies().await,
                Part::Ports => self.ports().await,
                Part::Addresses => self.addresses().await,
                Part::Options => self.options().await,
                Part::Release => self.release().await,
                Part::Volumes => self.volumes().await,
            };
            // A provider that cannot find or stop its instances is not asked for more.
            if finished.is_none() && part == Part::Instances {
                return;
            }
            self.skip(part, "an earlier rule is broken");
        }
    }

    fn why_not(&self, part: Part) -> Option<String> {
        let Subject { manifest, config, .. } = &self.subject;
        let needs = |interface| {
            let lacking = || format!("the provider does not export `{interface}`");
            (!manifest.exports(interface)).then(lacking)
        };
        match part {
            Part::Account | Part::Cleanup => None,
            _ if !self.choices.parts.contains(&part) => Some("not chosen".into()),
            Part::Ports => needs(Interface::Firewall).or_else(|| {
                (!self.manages_ports()).then(|| r#"the environment has firewall = "none""#.into())
            }),
            Part::Addresses if config.constraints.allocate_public_ip == Some(true) => None,
            Part::Addresses => needs(Interface::PublicAddresses)
                .map(|why| why + ", and the constraints lack `allocate-public-ip=true`"),
            Part::Options => needs(Interface::LiveOptions),
            Part::Volumes => needs(Interface::Storage),
            // A provider, or the account's policy, may refuse to stop what lacks the mark. That shows
            // only once it is too late.
            Part::Release if self.calls_a_cloud() && !self.is_chosen_alone(part) => {
                Some("it may leave an instance running, so it needs `--only release`".into())
            }
            Part::Instances | Part::LostReplies | Part::Release => None,
        }
    }

    fn is_chosen_alone(&self, part: Part) -> bool {
        self.choices.parts.is_subset(&[Part::Account, part, Part::Cleanup].into())
    }

    fn calls_a_cloud(&self) -> bool {
        !self.subject.manifest.endpoints.is_empty()
    }

    fn manages_ports(&self) -> bool {
        self.subject.config.firewall == FirewallMode::Managed
    }

    fn plan(&self) -> Option<Plan> {
        let template = self.template.get()?;
        let runs = |part| u32::from(self.why_not(part).is_none());
        let sharers = [Part::LostReplies, Part::Ports, Part::Options, Part::Release, Part::Volumes];
        let shared = u32::from(sharers.into_iter().any(|part| runs(part) > 0));
        let instances = (runs(Part::Instances) * self.choices.instances).max(shared)
            + runs(Part::LostReplies) * faults::MOST_LOSSES
            + runs(Part::Addresses)
            + runs(Part::Release);
        (instances > 0).then(|| Plan {
            instances,
            instance_type: template.instance_type.clone(),
            zone: template.zone.clone(),
            image: template.image.clone(),
            groups: u32::from(self.manages_ports()) + runs(Part::Ports),
            public_addresses: runs(Part::Addresses),
            volumes: runs(Part::Volumes) * (1 + faults::MOST_LOSSES),
            volume_mib: made::VOLUME_MIB,
            releases: runs(Part::Release) > 0,
        })
    }

    /// Records what came of a rule. None where it is broken, so `?` ends a part that rests on it.
    async fn check(&self, rule: Rule, trial: impl Future<Output = Outcome>) -> Option<()> {
        let (verdict, detail) = match trial.await {
            Ok(detail) => (Verdict::Passed, detail),
            Err(Unmet::Broken(detail)) => (Verdict::Failed, detail),
            Err(Unmet::Untried(why)) => (Verdict::Skipped, why),
        };
        self.record(Finding::new(rule, verdict, detail));
        (verdict != Verdict::Failed).then_some(())
    }

    fn verdict(&self, rule: Rule) -> Option<Verdict> {
        self.findings.borrow().iter().find(|one| one.rule == rule).map(|one| one.verdict)
    }

    /// Skips those of the part's rules that have no verdict yet.
    fn skip(&self, part: Part, why: &str) {
        for rule in part.rules().filter(|rule| self.verdict(*rule).is_none()) {
            self.record(Finding::new(rule, Verdict::Skipped, why.into()));
        }
    }

    fn record(&self, finding: Finding) {
        (self.on_finding)(&finding);
        self.findings.borrow_mut().push(finding);
    }
}
