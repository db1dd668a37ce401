//! Has a C compiler check every size, offset and constant against libfabric's own headers.

use std::fmt::Write as _;
use std::io::Write as _;
use std::process::{Command, Output, Stdio};

use emx_core::{AtomicOp, Datatype};

use super::{CollectiveOps, constants, data, objects};

const PRELUDE: &str = r#"
#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_collective.h>
#include <rdma/fi_tagged.h>
#include <rdma/providers/fi_log.h>
#define FIELD(s, f, at, n) (offsetof(struct s, f) == at && sizeof(((struct s *)0)->f) == n)
#if FI_MAJOR_VERSION == 1 && FI_MINOR_VERSION == 17
#define SIZE(s, n) (sizeof(struct s) == n)
#else
#define SIZE(s, n) (sizeof(struct s) >= n)
#endif
"#;

fn compile(include: Option<&str>, facts: &[String]) -> std::io::Result<Output> {
    let mut source = PRELUDE.to_owned();
    facts.iter().for_each(|fact| writeln!(source, "_Static_assert({fact}, {fact:?});").unwrap());
    let mut cc = Command::new("cc");
    cc.args(include.map(|folder| format!("-I{folder}"))).args(["-fsyntax-only", "-xc", "-"]);
    let mut child = cc.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let mut stdin = child.stdin.take().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(source.as_bytes()));
        child.wait_with_output()
    })
}

/// The provider passes these numbers to the core as they are.
fn atomic_facts() -> Vec<String> {
    use AtomicOp::*;
    use Datatype::*;
    let types = "INT8 UINT8 INT16 UINT16 INT32 UINT32 INT64 UINT64 FLOAT DOUBLE";
    let ops = "MIN MAX SUM PROD LOR LAND BOR BAND LXOR BXOR ATOMIC_READ ATOMIC_WRITE \
        CSWAP CSWAP_NE CSWAP_LE CSWAP_LT CSWAP_GE CSWAP_GT MSWAP";
    assert_eq!(Datatype::ALL, [I8, U8, I16, U16, I32, U32, I64, U64, F32, F64]);
    let plain = [Min, Max, Sum, Product, LogicalOr, LogicalAnd, Or, And, LogicalXor, Xor, Read, Write];
    let swaps = [SwapIfEqual, SwapIfUnequal, SwapIfAtMost, SwapIfLess, SwapIfAtLeast, SwapIfGreater, SwapMasked];
    assert_eq!(AtomicOp::ALL, [&plain[..], &swaps].concat());
    let numbered = [types, ops].into_iter().flat_map(|names| names.split(' ').enumerate());
    numbered.map(|(number, name)| format!("FI_{name} == {number}")).collect()
}

/// `TEST_LIBFABRIC_INCLUDE` names a folder of libfabric 2's headers, to check besides the system's.
#[test]
fn declarations_match_the_headers() {
    let mut facts = [constants::facts(), data::facts(), objects::facts(), atomic_facts()].concat();
    facts.push(format!("SIZE(fi_ops_collective, {})", size_of::<CollectiveOps>()));

    let other = std::env::var("TEST_LIBFABRIC_INCLUDE").ok();
    if other.is_none() {
        emx_testkit::skip::<()>("TEST_LIBFABRIC_INCLUDE names no headers of libfabric 2");
    }
    for include in std::iter::once(None).chain(other.as_deref().map(Some)) {
        if !compile(include, &[]).is_ok_and(|output| output.status.success()) {
            assert!(include.is_none(), "no C compiler, or no libfabric headers in {include:?}");
            emx_testkit::skip::<()>("the layout check needs cc and libfabric's headers");
            continue;
        }
        facts.extend(include.map(|_| "FI_MAJOR_VERSION >= 2".to_owned()));
        let output = compile(include, &facts).unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let wrong = compile(include, &["FIELD(fi_info, caps, 0, 8)".to_owned()]).unwrap();
        assert!(!wrong.status.success(), "the check passes a wrong offset");
    }
}
