//! The link between ranks, on MPI. One thread makes every MPI call, since most libraries move data only while they are
//! being called.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives, Root};
use willfit_train::internal::{Exchange, Link, Pattern, Ranks};

use super::Launch;
use crate::terminal::Failure;

/// MPI's own waits spin, which would take a core from the arithmetic. So it is polled in bursts, with pauses between.
const BURST: usize = 16;
const PAUSE: Duration = Duration::from_micros(100);

struct Channels {
    /// `None` ends the thread.
    started: Sender<Option<Exchange>>,
    finished: Mutex<Receiver<Exchange>>,
}

impl Link for Channels {
    fn start(&self, exchange: Exchange) {
        self.started.send(Some(exchange)).expect("the link's thread outlives the run");
    }

    fn finish(&self) -> Exchange {
        self.finished.lock().expect("one thread waits").recv().expect("the link's thread outlives the run")
    }
}

/// With the function that ends the link: in order or, given false, by aborting the whole job.
pub(super) fn connect(launch: Launch) -> Result<(Ranks, impl FnOnce(bool)), Failure> {
    let ((started, to_start), (to_finish, finished), (tell, told)) = (channel(), channel(), channel());
    let aborted = Arc::new(AtomicBool::new(false));
    let is_aborted = aborted.clone();
    let thread = thread::spawn(move || {
        let (universe, _) = mpi::initialize_with_threading(mpi::Threading::Funneled).expect("MPI is started once");
        let world = universe.world();
        let machine = mpi::environment::processor_name().unwrap_or_default();
        tell.send(([world.rank() as u32, world.size() as u32], machine)).ok();
        let abort_if_asked = || _ = is_aborted.load(Relaxed).then(|| world.abort(1));
        while let Ok(Some(mut exchange)) = to_start.recv() {
            perform(&world, &mut exchange, abort_if_asked);
            to_finish.send(exchange).ok();
        }
        abort_if_asked();
    });
    let (place, machine) = told.recv().expect("MPI ends the process if it cannot start");
    let link = Arc::new(Channels { started: started.clone(), finished: Mutex::new(finished) });
    let close = move |in_order: bool| {
        aborted.store(!in_order, Relaxed);
        started.send(None).ok();
        thread.join().ok();
    };
    if place[1] != launch.count {
        close(true);
        let next_step = "Use the mpirun of the MPI that willfit was built with, or give srun --mpi=pmix";
        return Err(launch.refusal(&format!("MPI has connected only {}", place[1]), next_step));
    }
    Ok((Ranks::new(link, place, machine), close))
}

fn perform(world: &SimpleCommunicator, Exchange { pattern, sent, received }: &mut Exchange, between: impl Fn()) {
    let (sent, received) = (&sent[..], &mut received[..]);
    mpi::request::scope(|scope| {
        let mut request = match *pattern {
            Pattern::AllToAll => world.immediate_all_to_all_into(scope, sent, received),
            Pattern::AllGather => world.immediate_all_gather_into(scope, sent, received),
            Pattern::Broadcast { from } => world.process_at_rank(from as i32).immediate_broadcast_into(scope, received),
        };
        for poll in 1.. {
            let Err(open) = request.test() else { return };
            request = open;
            if poll % BURST == 0 {
                between();
                thread::sleep(PAUSE);
            }
        }
    });
}
