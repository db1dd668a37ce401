//! The variables that put a job on its MPI's own TCP, with the MPI's own shared memory within a host.

use super::open_mpi::{NETWORK_BTLS, NETWORK_COLLS, NETWORK_OSCS, PREFIX};
use super::variables::{Role, Variable, filter};

pub fn variables() -> Vec<Variable> {
    let fixed = |name, value| Variable::fixed(name, Role::Overrides, value);
    let list = |name: &str, wanted: &'static [&str], unwanted: Vec<&'static str>| {
        Variable::new(&format!("{PREFIX}{name}"), Role::Overrides, move |own| filter(own, wanted, &unwanted))
    };
    let other_btls = NETWORK_BTLS.into_iter().filter(|&name| name != "tcp").chain(["ofi", "emx"]);
    vec![
        fixed("OMPI_MCA_pml", "ob1"),
        list("btl", &["tcp", "self"], other_btls.collect()),
        list("osc", &[], NETWORK_OSCS.into()),
        list("coll", &[], NETWORK_COLLS.into()),
        fixed("FI_PROVIDER", "tcp"),
        fixed("I_MPI_OFI_PROVIDER", "tcp"),
        fixed("UCX_TLS", "tcp,sm,self"),
    ]
}
