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

const MPICH_TOOL: &str = "mpichversion";
const OPEN_MPI_TOOL: &str = "ompi_info";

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

fn real(path: &Path) -> PathBuf {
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

fn named<'a>(libraries: &'a [PathBuf], starts: &[&str]) -> Option<&'a PathBuf> {
    let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    libraries.iter().find(|path| starts.iter().any(|start| name(path).starts_with(start)))
}

/// Fails where the MPI cannot use libfabric, and warns where that cannot be found out.
pub fn check(launcher: Launcher, command: &Path, arguments: &[OsString]) -> Result<()> {
    let programs = arguments.iter().map(|argument| find_program(argument).unwrap_or_else(|| argument.into()));
    let linked = programs.chain([command.to_owned()]).map(|program| libraries(&program)).find_map(|libraries| {
        let mpi = named(&libraries, &["libmpi.", "libmpich.", "libmpi_abi."])?.clone();
        Some((mpi, libraries))
    });
    // The program's own library counts. Python and scripts have none, so then the launcher's MPI does.
    let tool = match (linked, launcher) {
        (Some((mpi, libraries)), _) => {
            let is_open_mpi = named(&libraries, &["libopen-pal."]).is_some();
            let name = if is_open_mpi { OPEN_MPI_TOOL } else { MPICH_TOOL };
            // The library is in lib, or in a folder of it, and bin is beside lib.
            let folder = mpi.parent().map(real).unwrap_or(mpi);
            let mut tools = folder.ancestors().skip(1).take(2).map(|prefix| prefix.join("bin").join(name));
            let tool = tools.find(|tool| tool.exists());
            // ompi_info takes half a second, and Open MPI never ignores its variables.
            if (is_open_mpi || tool.is_none()) && named(&libraries, &["libfabric."]).is_some() {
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
fn ask(tool: &Path) -> Option<Result<()>> {
    let folder = tool.parent()?.display();
    let verdict = |works: bool, what: &str, build: &str| {
        ensure!(
            works,
            "{what}, which cannot load a libfabric provider such as emx; \
             use conda-forge's mpich or openmpi, or configure it with {build}"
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
