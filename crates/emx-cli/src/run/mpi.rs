//! Which MPI a program or a launcher belongs to, and how that MPI can load emx.

use std::path::{Path, PathBuf};

use super::elf::Object;
use super::launcher::Launcher;

/// The library of MPICH's family, as its members name it, and as Debian does.
pub const MPICH_LIBRARIES: [&str; 2] = ["libmpi.so.12", "libmpich.so.12"];
const OPEN_MPI_LIBRARY: &str = "libmpi.so.40";
const LIBFABRIC: &str = "libfabric.so.1";

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    /// MPICH or a relative, built with `ch4:ofi`.
    Mpich,
    /// Intel MPI, a relative of MPICH that opens libfabric at run time.
    Intel,
    /// MPICH or a relative that cannot load a provider, with the device that it was built with if it says.
    ClosedMpich(Option<String>),
    /// Open MPI that loads plug-ins.
    OpenMpi,
    /// Open MPI built with `--disable-dlopen`, whose btl/ofi loads the provider.
    StaticOpenMpi,
    /// Open MPI built with neither plug-ins nor libfabric.
    ClosedOpenMpi,
}

/// An installed MPI.
#[derive(Clone)]
pub struct Mpi {
    pub kind: Kind,
    pub library: Object,
}

impl Mpi {
    /// The MPI that a program is linked to, directly or through its libraries.
    pub fn of_program(program: &Path) -> Option<Self> {
        let is_mpi =
            |name: &&String| ["libmpi.so", "libmpich.so", "libmpi_abi.so"].iter().any(|it| name.starts_with(it));
        let mut objects = Object::read(&program.canonicalize().ok()?)?.with_libraries();
        let library = objects.find_map(|object| object.needed.iter().find(is_mpi).map(|name| object.find(name)))?;
        Self::of_library(library?)
    }

    /// The MPI in a Python's own environment, where PyPI and conda put it, and where mpi4py looks first.
    pub fn of_python(python: &Path) -> Option<Self> {
        Self::in_prefix(python.parent()?.parent()?, &[MPICH_LIBRARIES[0], OPEN_MPI_LIBRARY], &["lib"])
    }

    /// The MPI that a launcher came with.
    pub fn of_launcher(launcher: Launcher, path: &Path) -> Option<Self> {
        let names = match launcher {
            Launcher::Hydra => &MPICH_LIBRARIES[..],
            Launcher::OpenMpi => &[OPEN_MPI_LIBRARY],
            _ => return None,
        };
        let debian = format!("lib/{}-linux-gnu", std::env::consts::ARCH);
        Self::in_prefix(path.canonicalize().ok()?.parent()?.parent()?, names, &["lib", "lib64", "lib/release", &debian])
    }

    pub fn in_prefix(prefix: &Path, names: &[&str], folders: &[&str]) -> Option<Self> {
        let mut files = folders.iter().flat_map(|folder| names.iter().map(move |name| prefix.join(folder).join(name)));
        Self::of_library(files.find_map(|file| Object::read(&file))?)
    }

    fn of_library(library: Object) -> Option<Self> {
        let kind = if let Some(name) = library.needed.iter().find(|name| name.starts_with("libopen-pal")) {
            let opal = library.find(name)?;
            match (opal.symbols()?.has("dlopen") || opal.needs("libltdl"), opal.needs(LIBFABRIC)) {
                (true, _) => Kind::OpenMpi,
                (false, true) => Kind::StaticOpenMpi,
                (false, false) => Kind::ClosedOpenMpi,
            }
        } else {
            let mut symbols = library.symbols()?;
            // MPICH 5 does not export it, and so is judged by its libraries alone.
            let device = symbols.text("MPII_Version_device");
            // The provider finds a libfabric that is built into the MPI only if its functions are exported.
            let has_libfabric = library.needs(LIBFABRIC) || symbols.has("fi_version");
            if has_libfabric && !device.as_ref().is_some_and(|device| device.starts_with("ch3")) {
                Kind::Mpich
            } else if symbols.has("I_MPI_Check_image_status") {
                Kind::Intel
            } else {
                Kind::ClosedMpich(device)
            }
        };
        Some(Self { kind, library })
    }

    pub fn is_open_mpi(&self) -> bool {
        matches!(self.kind, Kind::OpenMpi | Kind::StaticOpenMpi | Kind::ClosedOpenMpi)
    }

    /// For messages.
    pub fn name(&self) -> String {
        let family = match self.kind {
            Kind::Mpich | Kind::ClosedMpich(_) => "MPICH",
            Kind::Intel => "Intel MPI",
            Kind::OpenMpi | Kind::StaticOpenMpi | Kind::ClosedOpenMpi => "Open MPI",
        };
        let folder = self.library.path.parent().unwrap_or(&self.library.path);
        format!("the {family} in {:?}", folder.canonicalize().as_deref().unwrap_or(folder))
    }

    /// Why it cannot load emx, if it cannot.
    pub fn obstacle(&self) -> Option<String> {
        let built = match &self.kind {
            Kind::ClosedMpich(Some(device)) => format!("with the device {}", device.escape_debug()),
            Kind::ClosedMpich(None) => "without libfabric".into(),
            Kind::ClosedOpenMpi => "with neither plug-ins nor libfabric".into(),
            _ => return None,
        };
        Some(format!("{} was built {built}, and cannot load emx", self.name()))
    }

    /// The folder of the providers that came with its libfabric, if there is one.
    pub fn own_providers(&self) -> Option<PathBuf> {
        Some(self.library.find(LIBFABRIC)?.path.with_file_name("libfabric")).filter(|folder| folder.is_dir())
    }
}
