//! Reads commands while the engine works, so that a run can be paused or stopped inside a step.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex, PoisonError};
use std::task::Poll;
use std::time::Duration;

use futures_channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use web_time::Instant;
use willfit_train::{Event, StopHandle};

use crate::{Command, Sample, State, Update, host};

/// A browser delivers commands only while the engine rests, which it does this often.
const REST_INTERVAL: Duration = Duration::from_millis(100);

pub type Outbox = Arc<dyn Fn(Update) + Send + Sync>;

/// Sends each command to the task that answers it.
pub struct Router {
    lookups: UnboundedSender<Command>,
    runs: UnboundedSender<Command>,
    recipes: UnboundedSender<Command>,
    signals: Arc<Signals>,
}

impl Router {
    pub fn send(&self, command: Command) {
        self.signals.endings_unread.fetch_add(command.ends_training().into(), Relaxed);
        // The receivers outlive any panic.
        let queue = match () {
            () if command.is_lookup() => &self.lookups,
            () if command.is_for_player() => &self.recipes,
            () => &self.runs,
        };
        _ = queue.unbounded_send(command);
    }
}

#[derive(Default)]
struct Signals {
    /// The library has just said where it is, and gives a turn with nothing half done.
    between_ops: AtomicBool,
    loading: AtomicBool,
    endings_unread: AtomicU32,
}

pub struct Control {
    inbox: UnboundedReceiver<Command>,
    /// Commands that must wait for the step's end.
    waiting: VecDeque<Command>,
    pub outbox: Outbox,
    signals: Arc<Signals>,
    state: State,
    paused: bool,
    ending: bool,
    paused_for: Duration,
    rested: Instant,
}

enum Turn<T> {
    Command(Option<Command>),
    BetweenOps,
    Done(T),
}

impl Control {
    /// With the router that feeds it, and the queues of look-ups and of recipes.
    pub fn new(outbox: Outbox) -> (Self, Router, [UnboundedReceiver<Command>; 2]) {
        let (recipes, recipe_inbox) = unbounded();
        let ((runs, inbox), (lookups, lookup_inbox), signals) = (unbounded(), unbounded(), Arc::<Signals>::default());
        let control = Self {
            inbox,
            waiting: VecDeque::new(),
            outbox,
            signals: signals.clone(),
            state: State::Idle,
            paused: false,
            ending: false,
            paused_for: Duration::ZERO,
            rested: Instant::now(),
        };
        (control, Router { lookups, runs, recipes, signals }, [lookup_inbox, recipe_inbox])
    }

    pub fn tell(&self, update: Update) {
        (self.outbox)(update);
    }

    pub fn set_state(&mut self, state: State) {
        self.signals.loading.store(state == State::Loading, Relaxed);
        if std::mem::replace(&mut self.state, state) != state || state == State::Loading {
            self.tell(Update::State(state));
        }
    }

    /// Passes on the events of a run with this many `sample` prompts.
    pub fn listener(&self, prompts: usize) -> impl Fn(Event) + Send + Sync + 'static {
        let (outbox, signals, samples) = (self.outbox.clone(), self.signals.clone(), Mutex::new(Vec::new()));
        move |event| {
            let is_unwanted = signals.loading.load(Relaxed) && signals.endings_unread.load(Relaxed) > 0;
            if is_unwanted && matches!(event, Event::Download { .. } | Event::Loading(_)) {
                host::break_off_loading();
            }
            outbox(match event {
                Event::Sample(willfit_train::Sample { step, prompt, answer, finished, .. }) => {
                    let mut samples = samples.lock().unwrap_or_else(PoisonError::into_inner);
                    samples.push(Sample { prompt, answer: shown(answer, finished), expected: None });
                    if samples.len() < prompts {
                        return;
                    }
                    Update::Samples { step, samples: std::mem::take(&mut samples) }
                }
                Event::At { .. } => {
                    signals.between_ops.store(true, Relaxed);
                    Update::Event(event)
                }
                _ => Update::Event(event),
            });
        }
    }

    /// The next command while nothing trains. `None` once the interface is gone.
    pub async fn next(&mut self) -> Option<Command> {
        (self.paused, self.ending) = (false, false);
        let command = match self.waiting.pop_front() {
            Some(command) => command,
            None => {
                let command = self.inbox.recv().await.ok()?;
                self.signals.endings_unread.fetch_sub(command.ends_training().into(), Relaxed);
                command
            }
        };
        Some(command)
    }

    pub fn is_ending(&self) -> bool {
        self.ending
    }

    /// Between two steps: waits out a pause, and gives what must be done before the next one.
    pub async fn next_request(&mut self) -> Option<Command> {
        self.listen().await;
        self.waiting.pop_front_if(|command| !command.ends_training())
    }

    /// The time spent paused since the last call.
    pub fn take_paused_time(&mut self) -> Duration {
        std::mem::take(&mut self.paused_for)
    }

    /// Does `work`, which is dropped if the run is to end.
    pub async fn load<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        let mut work = Box::pin(work);
        while !self.ending {
            if let Some(result) = self.turn(work.as_mut()).await {
                return Some(result);
            }
        }
        None
    }

    /// Does `work`, which is asked to `stop` if the run is to end.
    pub async fn drive<T>(&mut self, stop: StopHandle, work: impl Future<Output = T>) -> T {
        let (mut work, mut asked) = (Box::pin(work), false);
        loop {
            if self.ending && !std::mem::replace(&mut asked, true) {
                stop.stop();
            }
            if let Some(result) = self.turn(work.as_mut()).await {
                stop.withdraw();
                return result;
            }
        }
    }

    /// Goes on with `work` until it ends, a command comes, or it could be paused.
    async fn turn<T>(&mut self, mut work: Pin<&mut impl Future<Output = T>>) -> Option<T> {
        let turn = poll_fn(|context| {
            if !self.ending
                && let Poll::Ready(command) = pin!(self.inbox.recv()).poll(context)
            {
                return Poll::Ready(Turn::Command(command.ok()));
            }
            self.signals.between_ops.store(false, Relaxed);
            match work.as_mut().poll(context) {
                Poll::Pending if self.signals.between_ops.load(Relaxed) => Poll::Ready(Turn::BetweenOps),
                polled => polled.map(Turn::Done),
            }
        });
        match turn.await {
            Turn::Done(result) => return Some(result),
            Turn::Command(command) => self.hear(command),
            Turn::BetweenOps => self.listen().await,
        }
        None
    }

    /// Takes the commands that have come, and waits for more while the run is paused and nothing else is wanted.
    async fn listen(&mut self) {
        if self.rested.elapsed() >= REST_INTERVAL {
            host::rest().await;
            self.rested = Instant::now();
        }
        while !self.ending {
            match self.inbox.try_recv() {
                Ok(command) => self.hear(Some(command)),
                Err(error) if error.is_closed() => self.hear(None),
                Err(_) if self.paused && self.waiting.is_empty() && self.state != State::Loading => {
                    self.set_state(State::Paused);
                    let since = Instant::now();
                    let command = self.inbox.recv().await;
                    self.paused_for += since.elapsed();
                    self.hear(command.ok());
                }
                Err(_) => break,
            }
        }
    }

    fn hear(&mut self, command: Option<Command>) {
        let Some(command) = command else { return self.ending = true };
        if command.ends_training() {
            self.ending = true;
            self.signals.endings_unread.fetch_sub(1, Relaxed);
        }
        match command {
            Command::Pause => self.paused = true,
            Command::GoOn => {
                self.paused = false;
                if self.state == State::Paused {
                    self.set_state(State::Training);
                }
            }
            Command::Stop => {}
            other => self.waiting.push_back(other),
        }
    }
}

pub fn shown(answer: String, finished: bool) -> String {
    answer + if finished { "" } else { " …" }
}
