//! The settings as libfabric's parameters, which `fi_info -e` lists.
//!
//! libfabric names a parameter `FI_EMX_X`, so that is a second name for the setting `EMX_X`.

use std::env::{var, var_os, vars_os};

use emx_core::{EAGER_MAX, Settings, settings};

use crate::abi::*;
use crate::error::Result;
use crate::host::Host;
use crate::log::{c_text, tell};

const EARLY_SENDS: &str = "FI_EMX_EARLY_SENDS";
const EARLY_SENDS_HELP: &str = "Whether a send with no flags of its own completes as soon as its buffer is free, even \
    where the endpoint's op_flags ask for more. MPI libraries ask for FI_DELIVERY_COMPLETE only for the sake of their \
    one-sided calls, which keep it. Takes on, off, or mpi for only the endpoints that an MPI library opens (default: mpi)";

/// # Safety
/// `provider` is never freed.
pub unsafe fn define(host: &Host, provider: *const Provider) {
    let Some(define) = host.define_param else { return };
    let shared = settings::descriptions().map(|(name, text)| (name, format!("{text}. {name} is the same, and wins")));
    for (name, help) in shared.chain([(EARLY_SENDS, EARLY_SENDS_HELP.to_owned())]) {
        let name = c_text(name.trim_start_matches("FI_").trim_start_matches("EMX_").to_ascii_lowercase());
        // SAFETY: the format takes one string, and libfabric copies both. A failure costs only the help.
        unsafe { define(provider, name.as_ptr(), FI_PARAM_STRING, c"%s".as_ptr(), c_text(help).as_ptr()) };
    }
}

pub fn settings() -> Result<Settings> {
    let alias = settings::Alias { prefix: "FI_EMX_", others: &[EARLY_SENDS] };
    Settings::from_pairs(vars_os(), Some(alias)).inspect_err(|error| tell(format_args!("{error}"))).or(Err(FI_EINVAL))
}

/// The longest inject that is advertised. MPICH injects whatever fits, and yet cuts each receive to its eager threshold.
pub fn inject_size() -> usize {
    let threshold = |prefix| var(format!("{prefix}_CH4_OFI_EAGER_THRESHOLD")).ok()?.trim().parse().ok();
    ["MPIR_CVAR", "MPIR_PARAM", "MPICH"].into_iter().filter_map(threshold).fold(EAGER_MAX, usize::min)
}

/// `is_mpi`: whether an MPI library opens the endpoint.
pub fn early_sends(is_mpi: bool) -> Result<bool> {
    let value = var_os(EARLY_SENDS).unwrap_or_default();
    let parse = |text: &str| match text.is_empty() || text.eq_ignore_ascii_case("mpi") {
        true => Some(is_mpi),
        false => settings::parse_switch(text),
    };
    value.to_str().map(str::trim).and_then(parse).ok_or_else(|| {
        tell(format_args!("{EARLY_SENDS}={value:?} is not valid: it must be on, off or mpi"));
        FI_EINVAL
    })
}
