//! The names that a program or library links by.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

const ELF64_LITTLE_ENDIAN: &[u8] = b"\x7fELF\x02\x01";
const SECTION_HEADER_LEN: u64 = 64;
const SHT_DYNSYM: u64 = 11;
/// Far more than the largest C++ libraries have.
const NAMES_MAX: u64 = 64 << 20;

/// The file's dynamic symbols, in lower case, since Fortran compilers differ. `None` if it does not say.
pub fn of(path: &Path) -> Option<String> {
    Some(String::from_utf8_lossy(&dynamic_names(&File::open(path).ok()?)?).to_ascii_lowercase())
}

fn dynamic_names(file: &File) -> Option<Vec<u8>> {
    let read = |at: u64, len: u64| {
        let mut bytes = vec![0; (len <= NAMES_MAX).then_some(len as usize)?];
        file.read_exact_at(&mut bytes, at).ok().map(|()| bytes)
    };
    let number = |bytes: &[u8]| bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte));

    let header = read(0, 64).filter(|header| header.starts_with(ELF64_LITTLE_ENDIAN))?;
    let (e_shoff, e_shnum) = (number(&header[40..48]), number(&header[60..62]));
    let table = read(e_shoff, e_shnum * SECTION_HEADER_LEN)?;
    let sections = || table.chunks_exact(SECTION_HEADER_LEN as usize);
    let sh_link = number(&sections().find(|section| number(&section[4..8]) == SHT_DYNSYM)?[40..44]);
    let names = sections().nth(sh_link as usize)?;
    read(number(&names[24..32]), number(&names[32..40]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[cfg(all(target_env = "gnu", target_pointer_width = "64", target_endian = "little"))]
    fn only_symbols_count_and_a_damaged_file_says_nothing() {
        let symbols = of(&std::env::current_exe().unwrap()).unwrap();
        assert!(symbols.contains("\0pthread_create\0") && symbols.contains("\0_unwind_resume\0"));
        assert!(!symbols.contains("this is in the file, but not as a symbol"));

        let damaged = std::env::temp_dir().join(format!("emx-symbols-{}", std::process::id()));
        for content in [&b"#!/bin/sh\n"[..], &[ELF64_LITTLE_ENDIAN, &[0xff; 200]].concat()] {
            std::fs::write(&damaged, content).unwrap();
            assert_eq!(of(&damaged), None);
        }
        std::fs::remove_file(damaged).unwrap();
    }
}
