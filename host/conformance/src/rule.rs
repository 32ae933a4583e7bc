//! The rules of `wit/provider.wit` that can be tried from outside.

use serde::Serialize;
use strum::{Display, EnumIter, EnumMessage, IntoEnumIterator};

/// In the order in which they run. The first and the last always do.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Display,
    EnumIter,
    strum::EnumString,
    strum::VariantNames,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
pub enum Part {
    Account,
    Instances,
    LostReplies,
    Ports,
    Addresses,
    Options,
    Release,
    Volumes,
    Cleanup,
}

impl Part {
    pub const NAMES: &[&str] = <Self as strum::VariantNames>::VARIANTS;

    pub fn all() -> impl Iterator<Item = Self> {
        Self::iter()
    }

    pub fn rules(self) -> impl Iterator<Item = Rule> {
        Rule::iter().filter(move |rule| rule.part() == self)
    }
}

/// A rule's comment is what a person reads when it is broken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Display, EnumIter, EnumMessage)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Rule {
    /// `identify` gives one stable name for the account, whatever the mark.
    Identify,
    /// `catalog` offers, in some zone, a type that meets the environment's constraints.
    Catalog,
    /// `find-image` finds the environment's image, and calls an unknown one `invalid`.
    Image,
    /// A provider lists nothing without the environment's mark, so a new mark shows nothing.
    FreshMark,

    /// `start-instances` starts no more than it is asked for, each with the launch's nonce.
    Start,
    /// The pages of `list-instances` add up to every marked instance, each with its nonce.
    ListEveryPage,
    /// A list by nonce shows that launch's instances and no others.
    ListByNonce,
    /// A list by id shows the marked instances among those ids and no others.
    ListById,
    /// A provider lists nothing without the environment's mark, by id and by nonce too.
    OwnMarkOnly,
    /// With `idempotent-start`, repeating a launch starts nothing more, and gives its instances.
    RepeatedStart,
    /// An instance comes to run with an address, and with the zone, type and groups of its launch.
    Running,
    /// `stop-instances` terminates just the ids that it is given, and one that is gone holds up
    /// no other.
    Stop,

    /// A page that is known to be incomplete is an error.
    LostList,
    /// Every error kind but `uncertain` promises that the call left nothing new in the cloud, and
    /// a start whose reply is lost makes no more than it was asked for.
    LostStart,

    /// `ensure-group` makes one closed group of a name however often it is called, and only its
    /// own mark lists it.
    EnsureGroup,
    /// `open-ports` and `close-ports` leave exactly the rules asked for, and are safe to repeat.
    OpenAndClose,
    /// `change-groups` joins and leaves the groups named, keeps the rest, and is safe to repeat.
    ChangeGroups,
    /// `delete-group` is `not-ready` while the group is in use, and a success once it is gone.
    DeleteGroup,

    /// An instance that asks for a public address gets one, and repeating `assign` adds none.
    PublicAddress,

    /// `set-options` takes a running instance's whole options, and is safe to repeat.
    SetOptions,

    /// `release-instances` takes the mark off just those ids, lets them run on, and is safe to
    /// repeat.
    Release,

    /// `create-volume` makes one volume of at least the size asked for, and with
    /// `idempotent-volumes` a repeat gives that one.
    CreateVolume,
    /// `list-volumes` shows the marked volumes, also by id and by nonce, and no root disk.
    ListVolumes,
    /// Every error kind but `uncertain` promises that the call left nothing new in the cloud, and
    /// a `create-volume` whose reply is lost makes one volume at most.
    LostVolume,
    /// `attach-volume` is safe to repeat, and an attached volume is `not-ready` to be deleted.
    Attach,
    /// `detach-volume` leaves the volume, and is a success where it is not attached.
    Detach,
    /// With `read-only-volumes`, a volume that is attached read-only is listed so.
    ReadOnly,
    /// Terminating an instance leaves its volumes, and detaching from it is then a success.
    VolumeOutlives,
    /// `delete-volume` deletes, and is safe to repeat.
    DeleteVolume,

    /// Whatever was made can be removed, and `sweep` then leaves nothing with the mark.
    NoLeaks,
}

impl Rule {
    pub fn part(self) -> Part {
        use Rule::*;
        match self {
            Identify | Catalog | Image | FreshMark => Part::Account,
            Start | ListEveryPage | ListByNonce | ListById | OwnMarkOnly | RepeatedStart
            | Running | Stop => Part::Instances,
            LostList | LostStart => Part::LostReplies,
            EnsureGroup | OpenAndClose | ChangeGroups | DeleteGroup => Part::Ports,
            PublicAddress => Part::Addresses,
            SetOptions => Part::Options,
            CreateVolume | ListVolumes | LostVolume | Attach | Detach | ReadOnly
            | VolumeOutlives | DeleteVolume => Part::Volumes,
            Release => Part::Release,
            NoLeaks => Part::Cleanup,
        }
    }

    pub fn statement(self) -> String {
        self.get_documentation().unwrap_or_default().trim().replace('\n', " ")
    }
}
