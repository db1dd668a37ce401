//! Reads which libraries a program needs, and finds them as the dynamic linker would. Nothing is run.

use std::collections::{HashSet, VecDeque};
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use elf::abi::{DT_NEEDED, DT_RPATH, DT_RUNPATH, SHT_DYNAMIC, STB_WEAK};
use elf::endian::NativeEndian;
use elf::symbol::Symbol;

type Stream = elf::ElfStream<NativeEndian, File>;

/// The longest text that [`Symbols::text`] reads.
const TEXT_MAX: u64 = 256;

/// A dynamically linked program or library.
#[derive(Clone)]
pub struct Object {
    pub path: PathBuf,
    /// The names of the libraries that it needs directly.
    pub needed: Vec<String>,
    /// Searched before `LD_LIBRARY_PATH`, and for the needs of its libraries too.
    rpath: Vec<PathBuf>,
    /// Searched after `LD_LIBRARY_PATH`.
    runpath: Vec<PathBuf>,
}

impl Object {
    /// `None` for a file of any other kind.
    pub fn read(path: &Path) -> Option<Self> {
        // Opening a named pipe would block.
        let mut stream = Stream::open_stream(File::open(path.is_file().then_some(path)?).ok()?).ok()?;
        let entries: Vec<_> = stream.dynamic().ok()??.iter().collect();
        let sections = stream.section_headers();
        let dynamic = sections.iter().find(|section| section.sh_type == SHT_DYNAMIC)?;
        let strings = *sections.get(dynamic.sh_link as usize)?;
        let strings = stream.section_data_as_strtab(&strings).ok()?;
        let texts = |tag| {
            let tagged = entries.iter().filter(move |entry| entry.d_tag == tag);
            tagged.filter_map(|entry| strings.get(entry.d_val() as usize).ok())
        };
        let origin = path.parent()?.to_string_lossy();
        let expand = |folder: &str| PathBuf::from(folder.replace("${ORIGIN}", &origin).replace("$ORIGIN", &origin));
        let folders = |tag| texts(tag).flat_map(|list| list.split(':')).map(expand).collect::<Vec<_>>();
        let runpath = folders(DT_RUNPATH);
        let rpath = if runpath.is_empty() { folders(DT_RPATH) } else { Vec::new() };
        Some(Self { path: path.into(), needed: texts(DT_NEEDED).map(Into::into).collect(), rpath, runpath })
    }

    /// Whether it directly needs a library whose name starts so.
    pub fn needs(&self, start: &str) -> bool {
        self.needed.iter().any(|name| name.starts_with(start))
    }

    /// The library that it would get for `name`.
    pub fn find(&self, name: &str) -> Option<Self> {
        let rpath = if self.runpath.is_empty() { &self.rpath[..] } else { &[] };
        let mut folders = rpath.iter().chain(&*LIBRARY_PATH).chain(&self.runpath).chain(&*SYSTEM_FOLDERS);
        let mut library = folders.find_map(|folder| Self::read(&folder.join(name)))?;
        library.rpath.extend(self.rpath.iter().cloned());
        Some(library)
    }

    /// Itself and then all the libraries that it loads, breadth first. Those that are not found are left out.
    pub fn with_libraries(self) -> impl Iterator<Item = Self> {
        let (mut first, mut seen, mut queue) = (Some(self), HashSet::new(), VecDeque::<(Self, String)>::new());
        std::iter::from_fn(move || {
            let mut found = std::iter::from_fn(|| queue.pop_front()).filter_map(|(user, name)| user.find(&name));
            let next = first.take().or_else(|| found.next())?;
            let new = next.needed.iter().filter(|&name| seen.insert(name.clone()));
            queue.extend(new.map(|name| (next.clone(), name.clone())));
            Some(next)
        })
    }

    pub fn symbols(&self) -> Option<Symbols> {
        let file = File::open(&self.path).ok()?;
        Some(Symbols { stream: Stream::open_stream(file.try_clone().ok()?).ok()?, file })
    }
}

/// An object's dynamic symbols.
pub struct Symbols {
    stream: Stream,
    file: File,
}

impl Symbols {
    fn all(&mut self) -> impl Iterator<Item = (&[u8], Symbol)> {
        let table = self.stream.dynamic_symbol_table().ok().flatten().into_iter();
        table.flat_map(|(symbols, names)| {
            symbols.into_iter().filter_map(move |symbol| Some((names.get_raw(symbol.st_name as usize).ok()?, symbol)))
        })
    }

    pub fn defined(&mut self) -> impl Iterator<Item = &[u8]> {
        self.all().filter(|(_, symbol)| !symbol.is_undefined()).map(|(name, _)| name)
    }

    /// Those that another object must define.
    pub fn imported(&mut self) -> impl Iterator<Item = &[u8]> {
        self.all().filter(|(_, symbol)| symbol.is_undefined() && symbol.st_bind() != STB_WEAK).map(|(name, _)| name)
    }

    /// Whether it defines or imports `name`.
    pub fn has(&mut self, name: &str) -> bool {
        self.all().any(|(found, _)| found == name.as_bytes())
    }

    /// The text in the array of characters that it defines as `name`.
    pub fn text(&mut self, name: &str) -> Option<String> {
        let (_, symbol) = self.all().find(|(found, symbol)| *found == name.as_bytes() && !symbol.is_undefined())?;
        let section = self.stream.section_headers().get(usize::from(symbol.st_shndx))?;
        let offset = symbol.st_value.checked_sub(section.sh_addr)?.checked_add(section.sh_offset)?;
        let mut bytes = vec![0; symbol.st_size.min(TEXT_MAX) as usize];
        self.file.read_exact_at(&mut bytes, offset).ok()?;
        Some(String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next()?).into())
    }
}

pub static LIBRARY_PATH: LazyLock<Vec<PathBuf>> =
    LazyLock::new(|| std::env::var_os("LD_LIBRARY_PATH").iter().flat_map(std::env::split_paths).collect());

/// The folders from which ldconfig makes its cache.
static SYSTEM_FOLDERS: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
    let mut files: Vec<_> =
        fs::read_dir("/etc/ld.so.conf.d").into_iter().flatten().flatten().map(|at| at.path()).collect();
    files.sort();
    files.push("/etc/ld.so.conf".into());
    let texts: Vec<_> = files.iter().filter_map(|file| fs::read_to_string(file).ok()).collect();
    let listed = texts.iter().flat_map(|text| text.lines()).map(str::trim).filter(|line| line.starts_with('/'));
    listed.chain(["/usr/lib64", "/usr/lib"]).map(Into::into).collect()
});
