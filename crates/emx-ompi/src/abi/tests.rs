//! Has a C compiler check every offset and constant against the headers of both series.

use std::io::Write as _;
use std::mem::offset_of;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use super::*;

const PRELUDE: &str = r#"
#include "ompi_config.h"
#include "ompi/mca/hook/hook.h"
#include "ompi/mca/pml/base/pml_base_request.h"
#include "opal/mca/btl/base/base.h"
#include "opal/util/proc.h"
#if OMPI_MAJOR_VERSION == 4
#include "opal/mca/pmix/pmix.h"
#endif
#define FIELD(s, f, at, n) (offsetof(s, f) == at && sizeof(((s *)0)->f) == n)
#define END(s, f) (offsetof(s, f) + sizeof(((s *)0)->f))
"#;

/// Debian's package of series 5.0 lacks the headers of its threads component. No offset that we use depends on them.
const THREADS: &str = r#"
#ifndef THREADS_STAND_IN
#define THREADS_STAND_IN
#include <pthread.h>
typedef pthread_mutex_t opal_thread_internal_mutex_t;
typedef pthread_cond_t opal_thread_internal_cond_t;
typedef pthread_key_t opal_tsd_key_t;
#endif
"#;

const ONLY_IN_4: [&str; 2] = ["opal_value_t", "opal_byte_object_t"];
const ONLY_IN_5: [&str; 5] =
    ["mca_btl_base_receive_descriptor_t", "pmix_info_t", "pmix_value_t", "pmix_byte_object_t", "pmix_proc_t"];

fn facts(major: u32) -> Vec<String> {
    let absent: &[&str] = if major == 4 { &ONLY_IN_5 } else { &ONLY_IN_4 };
    let mut facts = constant_facts();
    facts.extend(layout_facts().into_iter().filter(|(name, _)| !absent.contains(name)).map(|(_, fact)| fact));
    let in_free_list = |field, at| format!("offsetof(opal_free_list_t, {field}) == sizeof(opal_lifo_t) + {at}");
    let in_request = |field, at| {
        format!("offsetof(mca_pml_base_request_t, {field}) == END(mca_pml_base_request_t, req_convertor) + {at}")
    };
    facts.extend([
        format!("OMPI_MAJOR_VERSION == {major}"),
        format!("sizeof(mca_btl_base_module_t) <= {}", size_of::<Module>() + MODULE_TAIL_MAX),
        format!("sizeof(ompi_hook_base_component_t) == {}", size_of::<HookComponent>()),
        format!("offsetof(mca_pml_base_request_t, req_convertor) == sizeof(ompi_request_t) + {BEFORE_CONVERTOR}"),
        in_request("req_peer", offset_of!(RequestEnvelope, req_peer)),
        in_request("req_tag", offset_of!(RequestEnvelope, req_tag)),
        in_request("req_proc", offset_of!(RequestEnvelope, req_proc)),
        in_free_list("fl_num_allocated", offset_of!(FreeListSizes, fl_num_allocated)),
        in_free_list("fl_num_per_alloc", offset_of!(FreeListSizes, fl_num_per_alloc)),
        in_free_list("fl_frag_size", offset_of!(FreeListSizes, fl_frag_size)),
        in_free_list("fl_frag_alignment", offset_of!(FreeListSizes, fl_frag_alignment)),
        in_free_list("fl_frag_class", offset_of!(FreeListSizes, fl_frag_class)),
        in_free_list("fl_allocations) - sizeof(opal_mutex_t) - sizeof(opal_condition_t", size_of::<FreeListSizes>()),
    ]);
    facts.extend(match major {
        4 => [
            format!("(CONVERTOR_CUDA | CONVERTOR_CUDA_UNIFIED) == {CONVERTOR_ON_DEVICE}"),
            format!("OPAL_BYTE_OBJECT == {OPAL_BYTE_OBJECT} && OPAL_PMIX_GLOBAL == {PMIX_GLOBAL}"),
            format!("OPAL_UNDEF == {PMIX_UNDEF} && OPAL_INT == {PMIX_INT}"),
            format!("offsetof(opal_value_t, data) == {}", offset_of!(OpalValue, data)),
            format!(
                "offsetof(opal_pmix_base_module_t, put) == {} && offsetof(opal_pmix_base_module_t, get) == {}",
                offset_of!(OpalPmix, put),
                offset_of!(OpalPmix, get)
            ),
        ],
        _ => [
            format!("(CONVERTOR_ACCELERATOR | CONVERTOR_ACCELERATOR_UNIFIED) == {CONVERTOR_ON_DEVICE}"),
            format!("PMIX_BYTE_OBJECT == {PMIX_BYTE_OBJECT} && PMIX_GLOBAL == {PMIX_GLOBAL}"),
            format!("PMIX_UNDEF == {PMIX_UNDEF} && PMIX_INT == {PMIX_INT}"),
            format!("offsetof(pmix_value_t, data) == {}", offset_of!(PmixValue, data)),
            format!("MCA_BTL_FLAGS_RDMA_REMOTE_COMPLETION == {MCA_BTL_FLAGS_RDMA_REMOTE_COMPLETION}"),
        ],
    });
    facts
}

fn compile(includes: &[PathBuf], facts: &[String]) -> Output {
    let asserts: String = facts.iter().map(|fact| format!("_Static_assert({fact}, {fact:?});\n")).collect();
    let mut cc = Command::new("cc");
    cc.args(includes.iter().flat_map(|folder| ["-I".as_ref(), folder.as_os_str()]));
    let mut child = cc
        .args(["-fsyntax-only", "-w", "-fpermissive", "-xc", "-"])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut stdin = child.stdin.take().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(move || stdin.write_all([PRELUDE, &asserts].concat().as_bytes()));
        child.wait_with_output().unwrap()
    })
}

/// `root` is where Debian's `libopenmpi-dev` is installed or unpacked.
fn check(root: &Path, major: u32) {
    let lib = PathBuf::from(format!("usr/lib/{}-linux-gnu", std::env::consts::ARCH));
    let include = root.join(&lib).join("openmpi/include");
    if !include.join("openmpi/opal/mca/btl/btl.h").exists() {
        return emx_testkit::skip(&format!("{include:?} has no headers of Open MPI {major}")).unwrap_or(());
    }
    let stand_ins = std::env::temp_dir().join(format!("emx-ompi-{major}-{}", std::process::id()));
    let threads = stand_ins.join("opal/mca/threads/pthreads");
    std::fs::create_dir_all(&threads).unwrap();
    for part in ["mutex", "threads", "tsd"] {
        std::fs::write(threads.join(format!("threads_pthreads_{part}.h")), THREADS).unwrap();
    }
    let pmix = Path::new("/").join(lib).join("pmix2/include");
    let includes = [include.join("openmpi"), include, pmix, stand_ins.clone()];
    let (right, wrong) =
        (compile(&includes, &facts(major)), compile(&includes, &["FIELD(opal_proc_t, proc_name, 0, 8)".into()]));
    std::fs::remove_dir_all(stand_ins).unwrap();
    assert!(right.status.success(), "{}", String::from_utf8_lossy(&right.stderr));
    assert!(!wrong.status.success(), "the check passes a wrong offset");
}

#[test]
fn declarations_match_the_headers_of_4_1() {
    check(Path::new("/"), 4);
}

/// `TEST_DEBIAN_13` names a folder in which Debian 13's `libopenmpi-dev` is unpacked.
#[test]
fn declarations_match_the_headers_of_5_0() {
    check(std::env::var_os("TEST_DEBIAN_13").unwrap_or("/nonexistent".into()).as_ref(), 5);
}
