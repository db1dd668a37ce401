//! Which MPI a command uses, and whether that MPI can load a libfabric provider.
//!
//! Some cannot, and ignore every variable: MPICH's ch3 device would go on over TCP.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};

use super::symbols;

const MPICH_TOOL: &str = "mpichversion";
const OPEN_MPI_TOOL: &str = "ompi_info";
/// The programs that tell how an MPI was built.
pub const TOOLS: [&str; 2] = [MPICH_TOOL, OPEN_MPI_TOOL];
/// Where Open MPI keeps mtl/ofi beside its library, by default and in Debian.
const OFI_PLUGINS: [&str; 2] = ["openmpi/mca_mtl_ofi.so", "openmpi/lib/openmpi3/mca_mtl_ofi.so"];

#[derive(Clone, Copy, PartialEq)]
pub enum Launcher {
    /// MPICH's.
    Hydra,
    OpenMpi,
    Slurm,
    /// A script, or the MPI program itself.
    None,
}

impl Launcher {
    pub fn at(path: &Path) -> Self {
        let real = real(path);
        let name = real.file_name().unwrap_or_default().to_string_lossy();
        let is_mpiexec = ["mpirun", "mpiexec", "orterun"].iter().any(|start| name.starts_with(start));
        if name.contains("hydra") {
            Self::Hydra
        } else if is_mpiexec && real.with_file_name(OPEN_MPI_TOOL).exists() {
            Self::OpenMpi
        } else if path.ends_with("srun") {
            Self::Slurm
        } else {
            Self::None
        }
    }
}

pub fn real(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

/// The file that a shell would run for `name`.
pub fn find_program(name: &OsStr) -> Option<PathBuf> {
    if name.to_string_lossy().contains('/') {
        return Some(PathBuf::from(name)).filter(|path| path.exists());
    }
    std::env::split_paths(&std::env::var_os("PATH")?).map(|folder| folder.join(name)).find(|path| is_executable(path))
}

fn output_of(program: impl AsRef<OsStr>, arguments: &[&OsStr]) -> Option<String> {
    let output = Command::new(program).args(arguments).stdin(Stdio::null()).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
}

/// The libraries that a program is linked to. None for a script.
fn libraries(program: &Path) -> Vec<PathBuf> {
    let mut magic = [0; 4];
    let is_elf = is_executable(program)
        && File::open(program).and_then(|mut file| file.read_exact(&mut magic)).is_ok()
        && magic == *b"\x7fELF";
    let listing = is_elf.then(|| output_of("ldd", &[real(program).as_os_str()])).flatten().unwrap_or_default();
    listing.lines().filter_map(|line| Some(line.split_once(" => ")?.1.rsplit_once(" (")?.0.into())).collect()
}

fn is_named(library: &Path, starts: &[&str]) -> bool {
    let name = library.file_name().unwrap_or_default().to_string_lossy();
    starts.iter().any(|start| name.starts_with(start))
}

/// A program of the job that is linked to an MPI.
pub struct Linked {
    program: PathBuf,
    libraries: Vec<PathBuf>,
    /// That of the MPI's library.
    folder: PathBuf,
}

impl Linked {
    /// None for Python or a script.
    pub fn all_in(command: &Path, arguments: &[OsString]) -> Vec<Self> {
        let programs = arguments.iter().map(|argument| find_program(argument).unwrap_or_else(|| argument.into()));
        let linked = programs.chain([command.to_owned()]).filter_map(|program| {
            let libraries = libraries(&program);
            let mpi = libraries.iter().find(|library| is_named(library, &["libmpi.", "libmpich.", "libmpi_abi."]))?;
            Some(Self { folder: real(mpi.parent()?), program, libraries })
        });
        linked.collect()
    }

    pub fn has(&self, start: &str) -> bool {
        self.libraries.iter().any(|library| is_named(library, &[start]))
    }

    /// The symbols of the program and of its libraries, apart from the MPI's, in lower case.
    pub fn symbols(&self) -> Option<String> {
        let others = self.libraries.iter().filter(|library| !is_named(library, &["libmpi.", "libmpi_"]));
        [&self.program].into_iter().chain(others).map(|file| symbols::of(file)).collect()
    }
}

/// Fails where the MPI cannot use libfabric, and warns where that cannot be found out.
pub fn check(launcher: Launcher, command: &Path, linked: Option<&Linked>) -> Result<()> {
    // The program's own library counts. Python and scripts have none, so then the launcher's MPI does.
    let tool = match (linked, launcher) {
        (Some(linked @ Linked { folder, .. }), _) => {
            let is_open_mpi = linked.has("libopen-pal.");
            let name = if is_open_mpi { OPEN_MPI_TOOL } else { MPICH_TOOL };
            // The library is in lib, or in a folder of it, and bin is beside lib.
            let mut tools = folder.ancestors().skip(1).take(2).map(|prefix| prefix.join("bin").join(name));
            let tool = tools.find(|tool| tool.exists());
            // ompi_info takes half a second, and Open MPI never ignores its variables.
            let has_plugin = is_open_mpi && OFI_PLUGINS.iter().any(|plugin| folder.join(plugin).exists());
            if has_plugin || (is_open_mpi || tool.is_none()) && linked.has("libfabric.") {
                return Ok(());
            }
            tool
        }
        (None, Launcher::Hydra) => Some(real(command).with_file_name(MPICH_TOOL)),
        (None, Launcher::OpenMpi) => Some(real(command).with_file_name(OPEN_MPI_TOOL)),
        (None, Launcher::Slurm | Launcher::None) => None,
    };
    tool.and_then(|tool| ask(&tool)).unwrap_or_else(|| {
        eprintln!(
            "emx: cannot tell whether this job's MPI uses libfabric; if it does not, it bypasses emx. \
             With EMX_STATS=1, each rank that uses emx says so when it ends"
        );
        Ok(())
    })
}

/// Has an MPI's own tool say how it was built.
pub fn ask(tool: &Path) -> Option<Result<()>> {
    let folder = tool.parent()?.display();
    let verdict = |works: bool, what: &str, build: &str| {
        ensure!(
            works,
            "{what}, which cannot load a libfabric provider such as emx. Build your program with an MPI that can:\n  \
             Debian's Open MPI   apt install openmpi-bin libopenmpi-dev, then mpicc.openmpi and mpiexec.openmpi\n  \
             conda-forge's       conda install -c conda-forge mpich (or openmpi)\n  \
             your own            configure it with {build}"
        );
        Ok(())
    };
    if tool.ends_with(MPICH_TOOL) {
        let version = output_of(tool, &[])?;
        let device = version.lines().find_map(|line| line.strip_prefix("MPICH Device:"))?.trim();
        let what = format!("the MPICH in {folder} was built with the device {device}");
        Some(verdict(device.starts_with("ch4") && device.contains("ofi"), &what, "--with-device=ch4:ofi"))
    } else {
        let components = output_of(tool, &[OsStr::new("--parsable")])?;
        let what = format!("the Open MPI in {folder} was built without mtl/ofi");
        Some(verdict(components.contains("mca:mtl:ofi:"), &what, "--with-ofi"))
    }
}
