use std::os::unix::ffi::OsStringExt;

use super::*;

fn with(name: &str, value: impl Into<OsString>) -> Result<Settings, SettingError> {
    Settings::from_pairs([(name, value)], None)
}

#[test]
fn empty_means_unset_but_for_the_key() {
    for empty in ["", " "] {
        assert!(with("EMX_KEY_FILE", empty).unwrap_err().to_string().contains("or none"));
    }
    for name in names().filter(|name| *name != "EMX_KEY_FILE") {
        assert_eq!(with(name, ""), Ok(Settings::default()));
        assert_eq!(with(name, " \t"), Ok(Settings::default()));
    }
}

#[test]
fn a_misspelt_name_is_an_error_that_gives_the_nearest() {
    for (name, nearest) in [
        ("EMX_KEYFILE", "EMX_KEY_FILE"),
        ("emx_key_file", "EMX_KEY_FILE"),
        ("EMX_Key_File", "EMX_KEY_FILE"),
        ("EMX_KEY", "EMX_KEY_FILE"),
        ("EMX_KEY_FILE ", "EMX_KEY_FILE"),
        ("EMX_KEY_NAME", "EMX_KEY_FILE"),
        ("EMX_LINK", "EMX_LINKS"),
        ("EMX_PORT", "EMX_PORTS"),
        ("EMX_INTERFACE", "EMX_INTERFACES"),
        ("EMX_TIMEOUT", "EMX_PEER_TIMEOUT"),
    ] {
        for value in ["7000", ""] {
            assert_eq!(with(name, value), Err(SettingError::Unknown { name: name.into(), nearest: nearest.into() }));
        }
    }
    let error = Settings::from_pairs([(OsString::from_vec(b"EMX_\x1b[2J\xff".to_vec()), "")], None).unwrap_err();
    assert!(error.to_string().starts_with("EMX_\\u{1b}[2J"), "{error}");
}

#[test]
fn what_systems_set_for_a_service_or_package_called_emx_is_ignored() {
    let injected = [
        ("EMX_SERVICE_HOST", "10.0.0.1"),
        ("EMX_SERVICE_PORT", "80"),
        ("EMX_SERVICE_PORT_HTTP_ALT", "80"),
        ("EMX_PORT", "tcp://10.0.0.1:80"),
        ("EMX_PORT_80_TCP", "tcp://10.0.0.1:80"),
        ("EMX_PORT_80_UDP_ADDR", "10.0.0.1"),
        ("EMX_WORKERS_SERVICE_HOST", "10.0.0.2"),
        ("EMX_WORKERS_PORT", "udp://10.0.0.2:80"),
        ("EMX_NAME", "/web/emx"),
        ("EMX_ENV_EMX_LINKS", "udp"),
        ("EMX_ROOT", "/opt/emx"),
        ("emx_DIR", "/opt/emx"),
        ("EMXOPT", "-c"),
    ];
    assert_eq!(Settings::from_pairs(injected, None), Ok(Settings::default()));
}

#[test]
fn an_alias_is_read_where_the_setting_is_unset_and_is_checked_alike() {
    let alias = Some(Alias { prefix: "FI_EMX_", others: &["FI_EMX_EARLY_SENDS"] });
    let read = |pairs: &[(&str, &str)]| Settings::from_pairs(pairs.iter().copied(), alias);
    let wait = |pairs: &[(&str, &str)]| read(pairs).unwrap().wait;
    assert_eq!(wait(&[("FI_EMX_wait", "spin"), ("FI_EMX_EARLY_SENDS", "1")]), Wait::Spin);
    assert_eq!(wait(&[("EMX_WAIT", "sleep"), ("FI_EMX_WAIT", "forever")]), Wait::Sleep);
    assert_eq!(wait(&[("FI_EMX_WAIT", "spin"), ("EMX_WAIT", "")]), Wait::Spin);
    assert_eq!(wait(&[("EMX_WAIT", "forever"), ("EMX_WAIT", "spin")]), Wait::Spin);
    for (name, text) in [
        ("FI_EMX_WAIT", "FI_EMX_WAIT=\"x\" is not valid"),
        ("FI_EMX_KEYFILE", "the nearest is FI_EMX_KEY_FILE"),
        ("fi_emx_key_file", "the nearest is FI_EMX_KEY_FILE"),
        ("FI_EMX_EARLY_SEND", "the nearest is FI_EMX_EARLY_SENDS"),
        ("EMX_KEYFILE", "the nearest is EMX_KEY_FILE"),
    ] {
        let error = read(&[(name, "x")]).unwrap_err().to_string();
        assert!(error.contains(text), "{error}");
    }
    assert!(read(&[("FI_EMX_KEY_FILE", "")]).is_err());
}

#[test]
fn interfaces_that_match_nothing_fail_the_open() {
    let open = |text| crate::Endpoint::open(&with("EMX_INTERFACES", text).unwrap(), ()).map(drop);
    for text in ["nowhere0", "^*", "lo,^l*"] {
        let error = open(text).unwrap_err().to_string();
        assert!(
            error.starts_with(&format!("EMX_INTERFACES={text:?} matches none")) && error.contains(": lo"),
            "{error}"
        );
    }
    open("nowhere0,lo,^elsewhere*").unwrap();
}

#[test]
fn the_documented_defaults_are_the_defaults() {
    for setting in TABLE {
        let mut settings = with(setting.name, setting.default).unwrap();
        assert!(["lo", "eth0", ""].iter().all(|name| settings.interfaces.allows(name)));
        settings.interfaces = Interfaces::default();
        assert_eq!(settings, Settings::default(), "{}", setting.name);
    }
}

#[test]
fn case_and_spaces_do_not_matter() {
    for text in ["udp,shm", " UDP , Shm ", "shm udp", "udp,,shm,udp,"] {
        assert_eq!(with("EMX_LINKS", text).unwrap().links, Links { udp: true, tcp: false, raw: false, shm: true });
    }
    assert_eq!(with("EMX_WAIT", " Spin\n").unwrap().wait, Wait::Spin);
    assert_eq!(with("EMX_WAIT", "SLEEP").unwrap().wait, Wait::Sleep);
    assert!(with("EMX_STATS", "On").unwrap().stats);
    assert!(with("EMX_STATS", "1").unwrap().stats);
    let levels = ["0", "1", "Debug"].map(|level| with("EMX_LOG", level).unwrap().log);
    assert_eq!(levels, [LogLevel::Warn, LogLevel::Info, LogLevel::Debug]);
}

#[test]
fn numbers_are_read_with_their_units() {
    let timeout = |text| with("EMX_PEER_TIMEOUT", text).unwrap().peer_timeout;
    assert_eq!(timeout("0.25"), Some(Duration::from_millis(250)));
    assert_eq!(timeout("0"), None);
    assert_eq!(timeout("1e-30"), Some(Duration::from_nanos(1)));
    assert_eq!(timeout("1e30"), Some(Duration::MAX));

    for (text, bytes) in [
        ("1048576", 1 << 20),
        ("1024k", 1 << 20),
        ("3 MiB", 3 << 20),
        ("2G", 2 << 30),
        ("2mb", 2 << 20),
        ("1048576b", 1 << 20),
        ("1.5G", 3 << 29),
    ] {
        assert_eq!(with("EMX_UNEXPECTED_MAX", text).unwrap().unexpected_max, bytes);
    }

    assert_eq!(with("EMX_PORTS", "7000").unwrap().ports, Some(7000..=7000));
    assert_eq!(with("EMX_PORTS", "1 - 65535").unwrap().ports, Some(1..=65535));
}

#[test]
fn interfaces_are_chosen_by_pattern() {
    let all = ["lo", "eth0", "eth10", "eno1", "enP2s0", "docker0"];
    for (text, expected) in [
        ("eth0", "eth0"),
        ("ETH*, lo", "lo eth0 eth10"),
        ("enp2s0", "enP2s0"),
        ("e*0", "eth0 eth10 enP2s0"),
        ("*t*1*", "eth10"),
        ("lo*o", ""),
        ("^docker*,e*", "lo"),
        ("^ docker*, ^e*", "lo"),
        ("en*,^eno1", "enP2s0"),
    ] {
        let interfaces = with("EMX_INTERFACES", text).unwrap().interfaces;
        let allowed: Vec<&str> = all.into_iter().filter(|name| interfaces.allows(name)).collect();
        assert_eq!(allowed.join(" "), expected, "{text}");
    }
}

#[test]
fn an_error_names_the_variable_the_value_and_what_is_allowed() {
    assert_eq!(
        with("EMX_LINKS", "tcp").unwrap_err().to_string(),
        "EMX_LINKS=\"tcp\" is not valid: it must be a list of udp, tcp, raw and shm, which has udp if it has tcp"
    );
    for (name, values) in [
        ("EMX_LINKS", &[",", "udp;raw"][..]),
        ("EMX_INTERFACES", &[",", "^", "eth0,^", "a^b", "10.0.0.0/8"]),
        ("EMX_PORTS", &["0", "65536", "9-8", "-1", "1-", "1-2-3", "http"]),
        ("EMX_PEER_TIMEOUT", &["-1", "nan", "inf", "3s"]),
        ("EMX_WAIT", &["busy", "spin,sleep"]),
        ("EMX_UNEXPECTED_MAX", &["0", "1048575", "M", "1,5G", "-1M", "99999999999999G", "4é"]),
        ("EMX_ALLOW", &[",", "10.0.0.0/33", "10.0.0/8", "fd00::/129", "node7"]),
        ("EMX_STATS", &["2", "maybe"]),
    ] {
        for value in values {
            let error = with(name, value).unwrap_err().to_string();
            assert!(error.starts_with(&format!("{name}=\"{value}\" is not valid: it must be ")), "{error}");
        }
    }
}

#[test]
fn a_value_that_is_not_utf8_is_an_error() {
    for name in names() {
        assert!(with(name, OsString::from_vec(vec![b'a', 0xff])).unwrap_err().to_string().starts_with(name));
    }
}

fn document() -> String {
    let mut page = String::from(
        "\
# Settings

<!-- Made from crates/emx-core/src/settings/table.rs by `UPDATE_DOCS=1 cargo test -p emx-core settings`. -->

emx needs no settings. These environment variables are read when an endpoint opens, and a Rust program can
override them with `Endpoint::builder()`. Letter case does not matter in a value, items in a list are separated by commas
or spaces, and an empty value is the same as none, except for `EMX_KEY_FILE`. A bad value fails the open, with an
error that says what is allowed.

Any other name that starts with `EMX_`, in either letter case, fails the open too, and the error gives the nearest
setting. Only those that systems set are ignored: what Kubernetes and Docker's links set for a service called `emx`
(`EMX_SERVICE_HOST`, `EMX_PORT=tcp://...` and the like), and `EMX_ROOT`, `EMX_HOME`, `EMX_DIR` and `EMX_VERSION`.

| Variable | Default | Meaning |
|---|---|---|
",
    );
    for table::Setting { name, summary, default, .. } in TABLE {
        page += &format!("| [`{name}`](#{}) | `{default}` | {summary} |\n", name.to_lowercase());
    }
    for table::Setting { name, allowed, detail, .. } in TABLE {
        page += &format!("\n## {name}\n\nTakes {allowed}.\n\n{detail}\n");
    }
    page
}

#[test]
fn the_document_is_in_step_with_the_table() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/settings.md");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, document()).unwrap();
    }
    let page = std::fs::read_to_string(path).unwrap();
    assert!(page == document(), "docs/settings.md is out of date: run this test with UPDATE_DOCS=1");
}
