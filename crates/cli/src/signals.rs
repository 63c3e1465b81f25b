//! Ctrl-C, SIGTERM and SIGHUP.

/// Calls `handler` at each of them, on a thread of its own. A SIGHUP that was ignored, as under `nohup`, stays so.
pub fn catch(handler: impl FnMut() + Send + 'static) -> Result<(), ctrlc::Error> {
    #[cfg(unix)]
    let inherited = replace_hangup(libc::SIG_IGN);
    let installed = ctrlc::set_handler(handler);
    #[cfg(unix)]
    if inherited == libc::SIG_IGN || installed.is_err() {
        replace_hangup(inherited);
    }
    installed
}

/// Returns what SIGHUP did before.
#[cfg(unix)]
#[expect(unsafe_code)]
fn replace_hangup(action: libc::sighandler_t) -> libc::sighandler_t {
    // SAFETY: the action is SIG_IGN or one that `signal` itself returned, so no new code is set to run in a handler.
    unsafe { libc::signal(libc::SIGHUP, action) }
}
