//! Several processes that share one run.
//!
//! All set up together, and agree on each outcome. From then on rank 0 leads: it alone keeps the run's progress, its
//! clocks and its folder, and gives an [`Order`] whenever it needs the others. So there is one place where they wait.

mod join;
mod link;
mod order;

use std::sync::{Arc, Mutex, PoisonError};

pub use link::{Exchange, Link, Pattern};
pub use order::{Order, Piece};
use serde::Serialize;
use serde::de::DeserializeOwned;
use willfit_graph::Rank;
use willfit_job::{Error, ErrorKind, Result};

/// Room for any [`Order`] in JSON.
const ORDER_BYTES: usize = 256;
const KINDS: [ErrorKind; 4] = [ErrorKind::Failed, ErrorKind::BadInput, ErrorKind::DoesNotFit, ErrorKind::Stopped];

/// This process among the others. By default it is alone, and agrees with itself.
#[derive(Clone, Default)]
pub struct Ranks(Option<Arc<Group>>);

struct Group {
    link: Arc<dyn Link>,
    rank: Rank,
    machine: String,
    state: Mutex<State>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// Setting up, or dismissed.
    Free,
    Listening,
    /// Within an order, whose exchanges the other ranks count on.
    Busy,
}

impl Ranks {
    /// Ranks that name the same `machine` share its memory.
    pub fn new(link: Arc<dyn Link>, [index, count]: [u32; 2], machine: String) -> Self {
        Self(Some(Arc::new(Group { link, rank: Rank { index, count }, machine, state: Mutex::new(State::Free) })))
    }

    pub fn leads(&self) -> bool {
        self.rank().is_none_or(|rank| rank.index == 0)
    }

    /// Such as `rank 2 on node7`.
    pub fn name(&self) -> String {
        self.0.as_ref().map_or_else(String::new, |group| format!("rank {} on {}", group.rank.index, group.machine))
    }

    /// If any rank has failed, all get the first such error.
    pub fn agree<T>(&self, result: Result<T>) -> Result<T> {
        let described = result.as_ref().err().map(|error| {
            let plain = self.leads() || error.kind() == ErrorKind::Stopped;
            let message = if plain { error.to_string() } else { format!("{}: {error}", self.name()) };
            (KINDS.iter().position(|&kind| kind == error.kind()).unwrap_or(0), message)
        });
        let Some((kind, message)) = self.gather(described).into_iter().flatten().next() else { return result };
        self.order_done();
        Err(result.err().filter(|_| self.leads()).unwrap_or_else(|| Error::new(KINDS[kind], message)))
    }

    /// For a failure that is not an [`Error`]: whether the first rank to have one is this. `None` if none has.
    pub fn is_first_to_fail(&self, failed: bool) -> Option<bool> {
        let first = self.gather(failed).into_iter().position(|failed| failed)?;
        Some(first == self.rank().map_or(0, |rank| rank.index as usize))
    }

    /// Lets the other ranks go. False if this one has failed alone, in the middle of something that they are waiting
    /// for; then the job must be aborted.
    #[must_use]
    pub fn part(&self) -> bool {
        if self.leads() && self.state() == State::Listening {
            self.order(Order::Leave);
            self.set(State::Free);
        }
        self.state() != State::Busy
    }

    pub fn rank(&self) -> Option<Rank> {
        self.0.as_ref().map(|group| group.rank)
    }

    pub fn link(&self) -> &dyn Link {
        &*self.0.as_ref().expect("a lone run exchanges nothing").link
    }

    /// Every rank's value, in their order.
    pub fn gather<T: Serialize + DeserializeOwned>(&self, own: T) -> Vec<T> {
        if self.0.is_none() {
            return vec![own];
        }
        let mut text = serde_json::to_vec(&own).expect("ranks exchange plain data");
        let words = self.all_gather(vec![text.len().div_ceil(4) as u32]).into_iter().fold(1, u32::max) as usize;
        text.resize(4 * words, b' ');
        self.all_gather(bytemuck::pod_collect_to_vec(&text)).chunks(words).map(parse).collect()
    }

    pub fn all_gather(&self, sent: Vec<u32>) -> Vec<u32> {
        let received = vec![0; sent.len() * self.rank().map_or(1, |rank| rank.count as usize)];
        self.link().start(Exchange { pattern: Pattern::AllGather, sent, received });
        self.link().finish().received
    }

    /// Their length is a multiple of 4.
    pub fn broadcast(&self, from: u32, bytes: &mut [u8]) {
        let (pattern, received) = (Pattern::Broadcast { from }, bytemuck::pod_collect_to_vec(bytes));
        self.link().start(Exchange { pattern, sent: Vec::new(), received });
        bytes.copy_from_slice(bytemuck::cast_slice(&self.link().finish().received));
    }

    /// On the leader, makes the others do what it is about to. They come through the same code, where it does nothing.
    pub fn order(&self, order: Order) {
        if self.0.is_some() && self.leads() {
            let mut text = serde_json::to_vec(&order).expect("an order is plain data");
            text.resize(ORDER_BYTES, b' ');
            self.broadcast(0, &mut text);
            self.set(State::Busy);
        }
    }

    /// On the other ranks, waits for the leader.
    pub fn next_order(&self) -> Order {
        let mut text = [0; ORDER_BYTES / 4];
        self.broadcast(0, bytemuck::cast_slice_mut(&mut text));
        let order = parse(&text);
        self.set(if matches!(order, Order::Leave) { State::Free } else { State::Busy });
        order
    }

    /// Whether it is within an order, whose exchanges the other ranks count on.
    pub fn is_busy(&self) -> bool {
        self.state() == State::Busy
    }

    /// The sum over the ranks, in their order.
    pub fn sum(&self, own: f64) -> f64 {
        // As bits, since JSON has no NaN.
        self.gather(own.to_bits()).into_iter().map(f64::from_bits).sum()
    }

    /// The order's last exchange is over, so an error from here on leaves nobody waiting.
    pub fn order_done(&self) {
        if self.state() == State::Busy {
            self.listen();
        }
    }

    pub fn listen(&self) {
        self.set(State::Listening);
    }

    fn state(&self) -> State {
        self.0.as_ref().map_or(State::Free, |group| *group.state.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn set(&self, state: State) {
        self.0.iter().for_each(|group| *group.state.lock().unwrap_or_else(PoisonError::into_inner) = state);
    }
}

fn parse<T: DeserializeOwned>(words: &[u32]) -> T {
    serde_json::from_slice(bytemuck::cast_slice(words)).expect("all ranks run one version of willfit")
}
