//! Whom the provider's named listeners admit.

use emx_mpi_tests::{built, compile, installed};
use emx_testkit::{AS_NOBODY, Background, Hosts, Ran, repository};

#[test]
fn a_service_gives_its_address_only_to_its_own_user() {
    let Some(()) = installed("/usr/include/rdma/fabric.h", "libfabric-dev") else { return };
    let source = repository("crates/emx-mpi-tests/c/provider/admission.c");
    let program = compile("admission", &[source], &["-lfabric".into()]);
    let Some(hosts) = Hosts::new(&[]) else { return };
    let on = |host, user: &str, through: &[&str]| {
        let mut command = hosts.on(host);
        command.env("FI_PROVIDER_PATH", &built().folder).env("FI_PROVIDER", "emx").env("HOME", hosts.home(user));
        command.args(through).arg(&program);
        command
    };
    let _listener = Background::start(&mut on("b", "user", &[]));
    for (mut caller, refusal) in [
        (on("a", "user", &[]), None),
        (on("b", "other", &[]), None),
        (on("a", "other", &[]), Some("copy ~/.emx/user-key")),
        (on("b", "user", &AS_NOBODY), Some("is another user's")),
    ] {
        let ran = Ran::new(caller.arg("host-b"));
        ran.check(ran.succeeded == refusal.is_none(), "only its own user finds it");
        refusal.inspect(|words| ran.check_told(&[words]));
    }
}
