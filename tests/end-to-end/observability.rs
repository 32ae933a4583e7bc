//! Metrics, probes, history and the log.

use serde_json::{Value, json};

use crate::support::{Host, Postgres, assert_has, eventually, items, request};

fn get(host: &Host, path: &str) -> String {
    let (url, token) = host.client();
    let authorization = format!("Bearer {token}");
    let reply = request("GET", &format!("{url}{path}"), &[("authorization", &authorization)], "");
    assert_eq!(reply.status(), 200, "{}", reply.body());
    reply.into_body()
}

fn get_json(host: &Host, path: &str) -> Value {
    serde_json::from_str(&get(host, path)).unwrap()
}

/// The sum of the series whose line begins so. There must be one.
#[track_caller]
fn metric(scrape: &str, start: &str) -> f64 {
    assert_has(scrape, &format!("\n{start}"));
    let lines = scrape.lines().filter(|line| line.starts_with(start));
    lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

#[test]
fn a_scrape_counts_the_fleet_and_does_not_grow_with_it() {
    let host = Host::dummy("");
    host.apply("[pools.web]\ncount = 3");
    host.run("volume create data --size 1G");
    host.settle();
    let scrape = get(&host, "/metrics");
    for (series, value) in [
        (r#"hostler_machines{environment="demo",status="running"}"#, 3.0),
        (r#"hostler_machines{environment="demo",status="error"}"#, 0.0),
        (r#"hostler_time_to_running_seconds_count{environment="demo"}"#, 3.0),
        (r#"hostler_pool_wanted_machines{environment="demo",pool="web"}"#, 3.0),
        (r#"hostler_pool_ready_machines{environment="demo",pool="web"}"#, 3.0),
        (r#"hostler_volumes{environment="demo",state="settled"}"#, 1.0),
        (r#"hostler_environment_state{environment="demo",state="ready"}"#, 1.0),
        ("hostler_orphans", 0.0),
        ("hostler_provider_errors_total", 0.0),
        ("hostler_config_errors", 0.0),
    ] {
        assert_eq!(metric(&scrape, series), value, "{series}");
    }
    assert!(metric(&scrape, r#"hostler_provider_calls_total{call="start-instances""#) >= 1.0);

    host.run("pool scale web 200 --wait");
    host.configure("nonsense");
    let larger = get(&host, "/metrics");
    assert_eq!(metric(&larger, "hostler_machines"), 200.0);
    assert_eq!(metric(&larger, "hostler_config_errors"), 1.0);
    // A kind of call has its series from its first use.
    let series = |text: &str| text.lines().filter(|line| !line.contains("call=")).count();
    assert_eq!(series(&larger), series(&scrape));
}

#[test]
fn throttling_and_refusals_are_counted_by_kind() {
    let host = Host::dummy("settings = { throttle-share = 0.4, quota = 1, seed = 1 }");
    host.run("machine add -n 2");
    let counted = [
        r#"hostler_provider_errors_total{environment="demo",kind="throttled"}"#,
        r#"hostler_provider_errors_total{environment="demo",kind="quota"}"#,
        "hostler_provider_throttled_seconds_total",
    ];
    host.until_state("ready");
    eventually("all were counted", || {
        let scrape = get(&host, "/metrics");
        counted.iter().all(|series| metric(&scrape, series) > 0.0)
    });
}

#[test]
fn containers_are_counted_as_one_environment() {
    let host = Host::dummy("");
    host.publish(&Host::demo("container-networks = ['127.77.0.0/16']"));
    host.run("machine add -n 2 --containers --wait");
    host.run("machine add --on 0");
    host.run("machine add --on 1 -n 2");
    let scrape = get(&host, "/metrics");
    assert_eq!(metric(&scrape, r#"hostler_machines{environment="*/lxd""#), 3.0);
    assert!(!scrape.contains("0/lxd"), "{scrape}");
}

#[test]
fn probes_need_no_token_and_all_data_does() {
    let host = Host::dummy("");
    let ask = |path: &str| request("GET", &format!("{}{path}", host.client().0), &[], "");
    for path in ["/healthz", "/readyz"] {
        let reply = ask(path);
        assert_eq!((reply.status().as_u16(), reply.body().as_str()), (200, "ok\n"));
    }
    for path in ["/metrics", "/v1/zones", "/v1/history"] {
        assert_eq!(ask(path).status(), 401, "{path}");
    }
}

#[test]
fn history_follows_the_fleet_and_outlives_the_server() {
    let mut host = Host::dummy("");
    let counts = |host: &Host, query: &str| -> Vec<Value> {
        let history = get_json(host, &format!("/v1/history?{query}"));
        items(&history["samples"]).iter().map(|sample| sample["counts"].clone()).collect()
    };
    let two = json!({"running": 2});
    host.run("machine add -n 2 --zone zone-b --wait");
    assert_eq!(
        get_json(&host, "/v1/zones"),
        json!([{"environment": "demo", "zone": "zone-b", "counts": two}])
    );
    eventually("they were recorded", || counts(&host, "").last() == Some(&two));

    host.crash_and_restart();
    assert_eq!(counts(&host, "period=month&environment=demo").last(), Some(&two));
    assert_eq!(counts(&host, "environment=other"), [json!({})]);
    host.run("env destroy demo --yes");
    eventually("their end was recorded", || counts(&host, "").last() == Some(&json!({})));
}

#[test]
fn servers_share_one_history_tell_of_leases_and_are_unready_without_their_database() {
    let postgres = Postgres::up();
    let hosts = [(); 2].map(|()| postgres.host(&Host::demo("")));
    hosts[0].run("machine add -n 2 --wait");
    eventually("the other server had the history", || {
        let history = get_json(&hosts[1], "/v1/history");
        items(&history["samples"])
            .last()
            .is_some_and(|last| last["counts"] == json!({"running": 2}))
    });
    let repeats = "SELECT count(*) - count(DISTINCT record) FROM history WHERE step = 5";
    assert_eq!(postgres.sql(repeats), "0");
    let sum = |series| hosts.iter().map(|host| metric(&get(host, "/metrics"), series)).sum::<f64>();
    eventually("each saw both", || sum("hostler_servers") == 4.0);
    assert_eq!(sum(r#"hostler_leases{environment="demo",holder="this"}"#), 1.0);
    assert_eq!(sum(r#"hostler_leases{environment="demo",holder="other"}"#), 1.0);

    let probe = |path| request("GET", &format!("{}{path}", hosts[0].client().0), &[], "").status();
    postgres.control("stop", "immediate");
    assert_eq!([probe("/healthz"), probe("/readyz")], [200, 503]);
    postgres.control("start", "fast");
    eventually("it was ready again", || probe("/readyz") == 200);
}

#[test]
fn every_line_of_the_json_log_is_an_object_with_its_environment() {
    let mut host = Host::new();
    host.configure(&Host::demo("settings = { dry-zones = ['zone-a'] }"));
    host.start_with("serve --log-format json");
    host.run("machine add -n 3 --wait");
    assert!(host.terminate().success());
    let lines: Vec<Value> =
        host.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    for line in &lines {
        let keys = ["timestamp", "level", "target", "message"];
        assert!(keys.iter().all(|key| line[key].is_string()), "{line}");
    }
    let refusal = lines.iter().find(|line| line["kind"] == "no-capacity").unwrap();
    assert_eq!(refusal["call"], "start-instances");
    assert_eq!(refusal["span"]["environment"], "demo");
}
