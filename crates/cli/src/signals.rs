//! The signals that ask a program to end.

/// Calls `handler` on a thread of its own at Ctrl-C, SIGTERM and SIGHUP, and at the warnings that schedulers send before
/// a time limit: SIGUSR1, SIGUSR2 and SIGXCPU. A SIGHUP that was ignored, as under `nohup`, stays so.
pub fn catch(mut handler: impl FnMut() + Send + 'static) -> Result<(), ctrlc::Error> {
    #[cfg(unix)]
    let inherited = replace(libc::SIGHUP, libc::SIG_IGN);
    #[cfg(all(target_os = "linux", feature = "mpi"))]
    let inherited = if at_start::hangup_was_ignored() { libc::SIG_IGN } else { inherited };
    let installed = ctrlc::set_handler(move || {
        // It comes again after each further second of CPU time, and must not count as a second request.
        #[cfg(unix)]
        replace(libc::SIGXCPU, libc::SIG_IGN);
        handler();
    });
    #[cfg(unix)]
    if installed.is_ok() {
        [libc::SIGUSR1, libc::SIGUSR2, libc::SIGXCPU].into_iter().for_each(treat_as_sigterm);
    }
    #[cfg(unix)]
    if inherited == libc::SIG_IGN || installed.is_err() {
        replace(libc::SIGHUP, inherited);
    }
    installed
}

/// Ends the process at once. A kernel that is being tried then must not be taken for one that crashed the driver.
pub fn leave() -> ! {
    willfit_train::internal::forget_trials();
    std::process::exit(crate::terminal::STOPPED.into())
}

/// Makes a write past the limit on a file's size an error. SIGXFSZ would end the process without a word.
pub fn fail_large_writes() {
    #[cfg(unix)]
    replace(libc::SIGXFSZ, libc::SIG_IGN);
}

/// The limit on a file's size, as `ulimit -f` sets it.
#[cfg(unix)]
#[expect(unsafe_code)]
#[allow(clippy::useless_conversion, reason = "the type differs between systems")]
pub fn largest_file_bytes() -> Option<u64> {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: the pointer is to a live value of the type that `getrlimit` writes.
    unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) };
    limit.rlim_cur.try_into().ok()
}

#[cfg(not(unix))]
pub fn largest_file_bytes() -> Option<u64> {
    None
}

#[cfg(unix)]
#[expect(unsafe_code)]
fn treat_as_sigterm(signal: libc::c_int) {
    let mut action = std::mem::MaybeUninit::uninit();
    // SAFETY: the first call fills in `action` if it succeeds. That is ctrlc's handler, which takes any signal.
    unsafe {
        if libc::sigaction(libc::SIGTERM, std::ptr::null(), action.as_mut_ptr()) == 0 {
            libc::sigaction(signal, action.as_ptr(), std::ptr::null_mut());
        }
    }
}

/// Returns what the signal did before.
#[cfg(unix)]
#[expect(unsafe_code)]
fn replace(signal: libc::c_int, action: libc::sighandler_t) -> libc::sighandler_t {
    // SAFETY: the action is SIG_IGN or one that `signal` itself returned, so no new code is set to run in a handler.
    unsafe { libc::signal(signal, action) }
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
        let inherited = super::replace(libc::SIGHUP, libc::SIG_IGN);
        IGNORED.store(inherited == libc::SIG_IGN, Relaxed);
        super::replace(libc::SIGHUP, inherited);
    }

    pub fn hangup_was_ignored() -> bool {
        IGNORED.load(Relaxed)
    }
}
