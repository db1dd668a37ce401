use std::os::unix::ffi::OsStringExt;

use super::*;

fn with(name: &str, value: impl Into<OsString>) -> Result<Settings, SettingError> {
    let value = value.into();
    Settings::from_lookup(|asked| (asked == name).then(|| value.clone()))
}

#[test]
fn empty_means_unset() {
    for name in names() {
        assert_eq!(with(name, ""), Ok(Settings::default()));
        assert_eq!(with(name, " \t"), Ok(Settings::default()));
    }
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
        assert_eq!(with("EMX_LINKS", text).unwrap().links, Links { udp: true, raw: false, shm: true });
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

    for (text, bytes) in [("1048576", 1 << 20), ("1024k", 1 << 20), ("3 MiB", 3 << 20), ("2G", 2 << 30)] {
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
        with("EMX_LINKS", "udp,tcp").unwrap_err().to_string(),
        "EMX_LINKS=\"udp,tcp\" is not valid: it must be a list of udp, raw and shm"
    );
    for (name, values) in [
        ("EMX_LINKS", &[",", "udp;raw"][..]),
        ("EMX_INTERFACES", &[",", "^", "eth0,^", "a^b", "10.0.0.0/8"]),
        ("EMX_PORTS", &["0", "65536", "9-8", "-1", "1-", "1-2-3", "http"]),
        ("EMX_PEER_TIMEOUT", &["-1", "nan", "inf", "3s"]),
        ("EMX_WAIT", &["busy", "spin,sleep"]),
        ("EMX_UNEXPECTED_MAX", &["0", "1048575", "M", "1.5G", "-1M", "99999999999999G", "4é"]),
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
override them with `Endpoint::builder()`. Letter case does not matter, items in a list are separated by commas
or spaces, and an empty value is the same as none. A bad value fails the open, with an error that says what is
allowed.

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
