//! All that willfit asks of a transport. The `willfit` command implements it on MPI.

/// A collective, with its buffers. Sums are not among them: the ranks add in their own order, so that a run's bits
/// depend neither on the MPI library nor on which machines the ranks are on.
pub struct Exchange {
    pub pattern: Pattern,
    pub sent: Vec<u32>,
    pub received: Vec<u32>,
}

#[derive(Clone, Copy)]
pub enum Pattern {
    /// Both buffers have a block for each rank: the one that goes to it, and the one that comes from it.
    AllToAll,
    /// `received` gets every rank's `sent`.
    AllGather,
    /// `received` gets this rank's `received`.
    Broadcast { from: u32 },
}

/// Every rank starts the same exchanges in the same order. A transport that fails ends the job.
pub trait Link: Send + Sync {
    /// Returns at once.
    fn start(&self, exchange: Exchange);

    /// Waits for the exchange that was started.
    fn finish(&self) -> Exchange;
}
