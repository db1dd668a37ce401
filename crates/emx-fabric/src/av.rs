//! Address vectors. An `fi_addr_t` is an index, for tables and maps alike.
//!
//! Inserting tells no endpoint: each looks an index up when it first uses it, and remembers.

use std::collections::{BTreeSet, HashMap};
use std::ffi::{c_char, c_int};
use std::sync::{Arc, Mutex, Weak};

use emx_core::Address;

use crate::abi::*;
use crate::endpoint::Ep;
use crate::error::{Result, count, ensure, lock, status, tell_once};
use crate::name::Name;
use crate::object::{Head, borrow, copy_out, copy_text, fid_ops, publish, slice, unsupported};
use crate::{eq, parameters};

#[repr(C)]
pub struct Av {
    head: Head<FidAv>,
    table: Mutex<Table>,
    endpoints: Mutex<Vec<Weak<Ep>>>,
}

#[derive(Default)]
struct Table {
    /// Each address, with the number of its insertions that have not been removed.
    slots: Vec<(Address, u32)>,
    /// By endpoint id.
    indices: HashMap<u64, usize>,
    /// A table hands out its lowest free index.
    free: BTreeSet<usize>,
}

impl Table {
    fn insert(&mut self, address: Address) -> Result<u64> {
        let index = *self.indices.entry(address.id().0).or_insert_with(|| {
            let index = self.free.pop_first().unwrap_or_else(|| {
                self.slots.push((address, 0));
                self.slots.len() - 1
            });
            self.slots[index] = (address, 0);
            index
        });
        let (known, insertions) = &mut self.slots[index];
        if *known != address {
            tell_once(format_args!("fi_av_insert was given two different addresses for endpoint {}", address.id()));
            return Err(FI_EINVAL);
        }
        *insertions += 1;
        Ok(index as u64)
    }

    fn slot(&mut self, addr: u64) -> Result<&mut (Address, u32)> {
        let slot = usize::try_from(addr).ok().and_then(|index| self.slots.get_mut(index));
        slot.filter(|(_, insertions)| *insertions > 0).ok_or(FI_EINVAL)
    }
}

impl Av {
    pub fn address(&self, addr: u64) -> Result<Address> {
        lock(&self.table).slot(addr).map(|(address, _)| *address)
    }

    pub fn find(&self, address: &Address) -> Option<u64> {
        lock(&self.table).indices.get(&address.id().0).map(|&index| index as u64)
    }

    pub fn attach(&self, ep: &Arc<Ep>) {
        let mut endpoints = lock(&self.endpoints);
        endpoints.retain(|other| other.strong_count() > 0);
        endpoints.push(Arc::downgrade(ep));
    }

    fn remove(&self, addr: u64) -> Result {
        let mut table = lock(&self.table);
        let (address, insertions) = table.slot(addr)?;
        *insertions -= 1;
        if *insertions > 0 {
            return Ok(());
        }
        let address = *address;
        table.indices.remove(&address.id().0);
        drop(table);
        // The index is free only once no endpoint remembers what it meant.
        let endpoints = lock(&self.endpoints).clone();
        endpoints.iter().filter_map(Weak::upgrade).for_each(|ep| ep.forget(addr, &address));
        lock(&self.table).free.insert(addr as usize);
        Ok(())
    }
}

fn parse(bytes: &[u8]) -> Result<Address> {
    Address::from_bytes(bytes).map_err(|error| {
        tell_once(format_args!("cannot use a peer's address: {error}"));
        FI_EINVAL
    })
}

pub static FID_OPS: FidOps = FidOps { bind: eq::bind, ..fid_ops::<Av>() };
static OPS: AvOps =
    AvOps { size: size_of::<AvOps>(), insert, insertsvc, insertsym, remove, lookup, straddr, av_set: unsupported };

pub unsafe extern "C" fn open(_: Ptr, attr: *mut AvAttr, out: Out, context: Ptr) -> c_int {
    status(|| {
        // SAFETY: the caller's `attr` is null or valid.
        let attr = unsafe { attr.as_mut() }.ok_or(FI_EINVAL)?;
        // A name asks for one shared between processes. MPICH tries that first.
        ensure(attr.name.is_null(), FI_ENOSYS)?;
        ensure(attr.flags & !FI_SYMMETRIC == 0, FI_EBADFLAGS)?;
        if attr.r#type == 0 {
            attr.r#type = FI_AV_TABLE;
        }
        let head = Head::new(FidAv { fid: Fid { fclass: FI_CLASS_AV, context, ops: &FID_OPS }, ops: &OPS });
        // SAFETY: the caller's `out` is writable.
        unsafe { publish(Arc::new(Av { head, table: Mutex::default(), endpoints: Mutex::default() }), out) }
    })
}

/// What can be inserted.
enum Given<'a> {
    Address(&'a [u8]),
    Name(Name),
}

/// Inserts each, and counts those that went in. No lock is held while a name is looked up.
///
/// # Safety
/// `fid` is an address vector. `addrs`, and with `FI_SYNC_ERR` `errors`, are null or have an element for each.
unsafe fn insert_all<'a>(
    fid: Ptr,
    all: impl Iterator<Item = Result<Given<'a>>>,
    addrs: *mut u64,
    flags: u64,
    errors: Ptr,
) -> Result<usize> {
    ensure(flags & !(FI_MORE | FI_SYNC_ERR) == 0, FI_EBADFLAGS)?;
    // SAFETY: by the contract.
    let av = unsafe { borrow::<Av>(fid) };
    // Once a listener has failed to appear, the others have had their time too.
    let (mut inserted, mut patient) = (0, true);
    for (i, given) in all.enumerate() {
        let address = given.and_then(|given| match given {
            Given::Address(bytes) => parse(bytes),
            Given::Name(name) => name.resolve(&parameters::settings()?, patient).inspect_err(|_| patient = false),
        });
        let mut table = lock(&av.table);
        let result = address.and_then(|address| table.insert(address));
        inserted += usize::from(result.is_ok());
        // SAFETY: by the contract.
        unsafe {
            if !addrs.is_null() {
                addrs.add(i).write(result.unwrap_or(FI_ADDR_NOTAVAIL));
            }
            if flags & FI_SYNC_ERR != 0 && !errors.is_null() {
                errors.cast::<c_int>().add(i).write(result.err().unwrap_or(0));
            }
        }
    }
    Ok(inserted)
}

unsafe extern "C" fn insert(fid: Ptr, addresses: Ptr, n: usize, addrs: *mut u64, flags: u64, errors: Ptr) -> c_int {
    // SAFETY: the caller passes its address vector, `n` addresses and room for as many results.
    count(|| unsafe {
        ensure(n == 0 || !addresses.is_null(), FI_EINVAL)?;
        let all = slice(addresses.cast::<[u8; Address::LEN]>(), n).iter();
        let all = all.map(|bytes| Ok(Name::from_bytes(bytes).map_or(Given::Address(bytes), Given::Name)));
        insert_all(fid, all, addrs, flags, errors)
    }) as c_int
}

unsafe extern "C" fn insertsvc(
    fid: Ptr,
    node: *const c_char,
    service: *const c_char,
    addr: *mut u64,
    flags: u64,
    error: Ptr,
) -> c_int {
    // SAFETY: the same contract.
    unsafe { insertsym(fid, node, 1, service, 1, addr, flags, error) }
}

unsafe extern "C" fn insertsym(
    fid: Ptr,
    node: *const c_char,
    nodes: usize,
    service: *const c_char,
    services: usize,
    addrs: *mut u64,
    flags: u64,
    errors: Ptr,
) -> c_int {
    // SAFETY: the caller passes its address vector, two strings, and room for each node's services.
    count(|| unsafe {
        let first = Name::new(node, service).map_err(tell_once).or(Err(FI_EINVAL))?;
        let n = nodes.checked_mul(services).ok_or(FI_EINVAL)?;
        let all = (0..n).map(|i| first.further(i / services, i % services).map(Given::Name).ok_or(FI_EINVAL));
        insert_all(fid, all, addrs, flags, errors)
    }) as c_int
}

unsafe extern "C" fn remove(fid: Ptr, addrs: *mut u64, n: usize, flags: u64) -> c_int {
    status(|| {
        ensure(flags == 0, FI_EBADFLAGS)?;
        // SAFETY: the caller passes its address vector and `n` indices.
        let (av, addrs) = unsafe { (borrow::<Av>(fid), slice(addrs, n)) };
        addrs.iter().try_for_each(|&addr| av.remove(addr))
    })
}

unsafe extern "C" fn lookup(fid: Ptr, addr: u64, out: Ptr, len: *mut usize) -> c_int {
    // SAFETY: the caller passes its address vector and a buffer of `*len` bytes.
    status(|| unsafe {
        copy_out(borrow::<Av>(fid).address(addr)?.as_bytes(), out, len);
        Ok(())
    })
}

/// The text is for logs, so it leaves the secret out.
unsafe extern "C" fn straddr(_: Ptr, address: Ptr, buf: *mut c_char, len: *mut usize) -> *const c_char {
    // SAFETY: the caller passes an address and a buffer of `*len` bytes.
    status(|| unsafe {
        let bytes = slice(address.cast(), Address::LEN);
        let text = match Address::from_bytes(bytes) {
            Ok(address) => format!("emx://{}", address.id()),
            Err(_) => Name::from_bytes(bytes).map_or("emx://damaged".to_owned(), |name| name.to_string()),
        };
        copy_text(text.as_bytes(), buf, len.replace(text.len() + 1));
        Ok(())
    });
    buf
}
