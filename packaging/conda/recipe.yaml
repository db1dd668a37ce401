# rattler-build build --recipe packaging/conda --output-dir target/conda
#
# With BUILT set to a folder in which `make PORTABLE=1` has built emx, it packs that and needs no compiler.
context:
  built: ${{ env.get("BUILT", default="") }}

package:
  name: emx-mpi
  version: 0.1.0

source:
  path: ../..

build:
  script:
    env:
      BUILT: ${{ built }}
    content:
      - make install PREFIX="$PREFIX"
      # The gate is root's, and must not run from an environment that a user can change.
      - rm -r "$PREFIX/lib/systemd"
      - cp "$PREFIX/share/doc/emx/THIRD-PARTY-NOTICES" .

requirements:
  build:
    - make
    - if: not built
      then:
        - ${{ compiler("c") }}
        - ${{ stdlib("c") }}
        - rust >=1.89

tests:
  - package_contents:
      bin: [emx]
      files: [lib/libfabric/libemx-fi.so, lib/emx-openmpi/mca_btl_emx.so, lib/libopen-mx.so.0]
  - script: emx --version

about:
  summary: Fast MPI over ordinary Ethernet
  license: MIT OR Apache-2.0
  license_file: [LICENSE-MIT, LICENSE-APACHE, THIRD-PARTY-NOTICES]
