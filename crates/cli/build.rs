//! Lets the program find the MPI library that it was built with, as `mpicc` would.

fn main() {
    println!("cargo::rerun-if-env-changed=MPICC");
    #[cfg(all(feature = "mpi", unix))]
    for folder in build_probe_mpi::probe().into_iter().flat_map(|library| library.lib_paths) {
        println!("cargo::rustc-link-arg-bins=-Wl,-rpath,{}", folder.display());
    }
}
