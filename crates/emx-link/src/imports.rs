//! Redirects the calls that one loaded library makes through its global offset table.

use std::ffi::{CStr, c_int, c_void};
use std::slice;
use std::sync::atomic::{AtomicUsize, Ordering::Release};

use libc::{Elf64_Rela, Elf64_Sym, dl_phdr_info};

// Tags of the dynamic section.
const DT_PLTRELSZ: usize = 2;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_JMPREL: usize = 23;

struct Order<'a> {
    files: &'a [&'a str],
    symbol: &'a CStr,
    to: usize,
}

/// Makes the libraries whose names begin with one of `files` call `to` in place of `symbol`. A call that was bound when
/// the library was linked stays, and so does one whose pointer cannot be written.
///
/// # Safety
///
/// `to` has the type of `symbol`, and stays loaded.
pub unsafe fn redirect(files: &[&str], symbol: &CStr, to: *const ()) {
    let mut order = Order { files, symbol, to: to as usize };
    // SAFETY: the callback takes its data for an `Order`.
    unsafe { libc::dl_iterate_phdr(Some(redirect_in), (&raw mut order).cast()) };
}

unsafe extern "C" fn redirect_in(object: *mut dl_phdr_info, _: usize, order: *mut c_void) -> c_int {
    // SAFETY: the loader describes an object that stays loaded during the call, and has used these same tables.
    unsafe {
        let (object, order) = (&*object, &*order.cast::<Order<'_>>());
        let name = CStr::from_ptr(object.dlpi_name).to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        if !order.files.iter().any(|file| name.starts_with(file.as_bytes())) {
            return 0;
        }
        let (base, headers) =
            (object.dlpi_addr as usize, slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into()));
        let segment = |kind| {
            let header = headers.iter().find(|header| header.p_type == kind);
            header.map_or(0..0, |it| base + it.p_vaddr as usize..base + (it.p_vaddr + it.p_memsz) as usize)
        };
        let entries = || segment(libc::PT_DYNAMIC).step_by(16).map(|at| (at as *const [usize; 2]).read());
        let value = |tag| entries().find(|entry| entry[0] == tag).map_or(0, |entry| entry[1]);
        // The loader adds the base to these only where it can write them.
        let address = |tag| if value(tag) < base { base + value(tag) } else { value(tag) };
        let table =
            |at, len| slice::from_raw_parts(address(at) as *const Elf64_Rela, value(len) / size_of::<Elf64_Rela>());
        let (symbols, names) = (address(DT_SYMTAB) as *const Elf64_Sym, address(DT_STRTAB) as *const libc::c_char);
        for relocation in table(DT_RELA, DT_RELASZ).iter().chain(table(DT_JMPREL, DT_PLTRELSZ)) {
            let index = (relocation.r_info >> 32) as usize;
            if index > 0 && CStr::from_ptr(names.add((*symbols.add(index)).st_name as usize)) == order.symbol {
                store(base + relocation.r_offset as usize, order.to, segment(libc::PT_GNU_RELRO));
            }
        }
    }
    0
}

/// # Safety
///
/// `at` is a pointer of the object whose RELRO segment is `relro`.
unsafe fn store(at: usize, value: usize, relro: std::ops::Range<usize>) {
    // SAFETY: the loader has made the whole pages of that segment read-only, as they are left. The others can be written.
    unsafe {
        let page = libc::sysconf(libc::_SC_PAGESIZE) as usize;
        let is_sealed = (relro.start..relro.end / page * page).contains(&at);
        let protect = |access| !is_sealed || libc::mprotect((at / page * page) as *mut c_void, page, access) == 0;
        if protect(libc::PROT_READ | libc::PROT_WRITE) {
            AtomicUsize::from_ptr(at as *mut usize).store(value, Release);
            protect(libc::PROT_READ);
        }
    }
}
