//! Ctrl-C, SIGTERM and SIGHUP.

/// Calls `handler` at each of them, on a thread of its own. A SIGHUP that was ignored, as under `nohup`, stays so.
pub fn catch(handler: impl FnMut() + Send + 'static) -> Result<(), ctrlc::Error> {
    #[cfg(unix)]
    let inherited = replace_hangup(libc::SIG_IGN);
    #[cfg(all(target_os = "linux", feature = "mpi"))]
    let inherited = if at_start::hangup_was_ignored() { libc::SIG_IGN } else { inherited };
    let installed = ctrlc::set_handler(handler);
    #[cfg(unix)]
    if inherited == libc::SIG_IGN || installed.is_err() {
        replace_hangup(inherited);
    }
    installed
}

/// Ends the process at once. A kernel that is being tried then must not be taken for one that crashed the driver.
pub fn leave() -> ! {
    willfit_train::internal::forget_trials();
    std::process::exit(crate::terminal::STOPPED.into())
}

/// Returns what SIGHUP did before.
#[cfg(unix)]
#[expect(unsafe_code)]
fn replace_hangup(action: libc::sighandler_t) -> libc::sighandler_t {
    // SAFETY: the action is SIG_IGN or one that `signal` itself returned, so no new code is set to run in a handler.
    unsafe { libc::signal(libc::SIGHUP, action) }
}

/// UCX, which many MPI libraries link, takes SIGHUP for itself as it is loaded. Only the entries of `.preinit_array`
/// run before that.
#[cfg(all(target_os = "linux", feature = "mpi"))]
mod at_start {
    use std::sync::atomic::AtomicBool;
    use std::sync::atomic::Ordering::Relaxed;

    static IGNORED: AtomicBool = AtomicBool::new(false);

    // SAFETY: the section holds pointers to C functions, and this one needs nothing to have been initialised.
    #[expect(unsafe_code)]
    #[unsafe(link_section = ".preinit_array")]
    #[used]
    static HOOK: extern "C" fn() = note;

    extern "C" fn note() {
        let inherited = super::replace_hangup(libc::SIG_IGN);
        IGNORED.store(inherited == libc::SIG_IGN, Relaxed);
        super::replace_hangup(inherited);
    }

    pub fn hangup_was_ignored() -> bool {
        IGNORED.load(Relaxed)
    }
}
