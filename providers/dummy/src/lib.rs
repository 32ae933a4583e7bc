//! A simulated cloud, kept in the environment's `state` so that it survives restarts.

mod catalog;
mod firewall;
mod instances;
mod reservation;
mod settings;
mod volumes;

use hostler_sdk::{
    About, CatalogPage, Environment, Error, ErrorKind, Failure, Filter, Launch, LiveOptions, Page,
    Provider, Result, Started, state,
};

use settings::{Options, Settings};

pub struct Dummy {
    settings: Settings,
}

impl Provider for Dummy {
    const ABOUT: About = About {
        name: "dummy",
        version: env!("CARGO_PKG_VERSION"),
        description: "A simulated cloud, for trying Hostler out",
        endpoints: &[],
        start_batch: 1000,
        id_batch: 1000,
        max_user_data_bytes: 64 * 1024,
        features: &[
            "idempotent-start",
            "partial-start",
            "spot",
            "idempotent-volumes",
            "read-only-volumes",
        ],
    };

    type Settings = Settings;
    type Options = Options;

    fn new(environment: Environment<Settings>) -> Result<Self> {
        Ok(Self { settings: environment.settings })
    }

    fn identify(&self) -> Result<String> {
        self.with_faults(|| Ok(self.settings.account.clone()))
    }

    fn catalog(&self, _page: Option<&str>) -> Result<CatalogPage> {
        self.with_faults(|| Ok(catalog::page(&self.settings.zones)))
    }

    fn find_image(&self, image: &str, arch: &str) -> Result<String> {
        self.with_faults(|| catalog::find_image(image, arch))
    }

    fn start_instances(&self, launch: &Launch, options: Options) -> Result<Started> {
        self.with_faults(|| self.start(launch, &options))
    }

    fn stop_instances(&self, ids: &[String]) -> Result<Vec<Failure>> {
        self.with_faults(|| instances::terminate(ids)).map(|()| Vec::new())
    }

    fn list_instances(&self, filter: &Filter, page: Option<&str>) -> Result<Page> {
        self.with_faults(|| self.list(filter, page))
    }

    fn release_instances(&self, ids: &[String]) -> Result<Vec<Failure>> {
        self.with_faults(|| instances::release(ids)).map(|()| Vec::new())
    }

    fn sweep(&self) -> Result<Vec<Failure>> {
        let forget = || instances::forget_terminated().and_then(|()| volumes::forget_deleted());
        self.with_faults(forget).map(|()| Vec::new())
    }
}

impl LiveOptions for Dummy {
    fn set_options(&self, instance: &str, options: Options) -> Result<()> {
        self.with_faults(|| {
            reservation::change(instance, |reservation, place| {
                if options.address != reservation.options.address {
                    return Err(Error::invalid("`address` cannot change while an instance runs"));
                }
                reservation.recoloured.insert(place, options.colour.clone());
                Ok(())
            })
        })
    }
}

impl Dummy {
    /// Faults follow from the seed and the number of calls so far.
    fn with_faults<T>(&self, call: impl FnOnce() -> Result<T>) -> Result<T> {
        let Settings { error_share, drop_share, throttle_share, seed, .. } = self.settings;
        if error_share + drop_share + throttle_share == 0.0 {
            return call();
        }
        let calls = state::transact(|change| {
            let calls = change.get::<u64>("calls")?.unwrap_or(0) + 1;
            change.put("calls", &calls)?;
            Ok(calls)
        })?;
        let roll = fastrand::Rng::with_seed(seed.rotate_left(32) ^ calls).f64();
        if roll < throttle_share {
            return Err(Error::new(ErrorKind::Throttled, "simulated throttling"));
        }
        if roll < throttle_share + error_share {
            return Err(Error::uncertain("simulated internal error"));
        }
        let outcome = call();
        if roll < throttle_share + error_share + drop_share {
            return Err(Error::uncertain("simulated lost reply"));
        }
        outcome
    }
}

hostler_sdk::export!(Dummy, firewall, live_options, storage);
