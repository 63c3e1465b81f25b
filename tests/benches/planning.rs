//! How long a plan takes, fit search and suggestions included: `cargo bench -p willfit-tests --bench planning`.

use std::time::Instant;

use willfit_train::{Settings, Setup, Task};

const ROUNDS: usize = 5;

fn main() {
    println!("llama-3.1-8b, the median of {ROUNDS} plans\n  tokens  memory  fits  seconds  target");
    for (tokens, target_seconds) in [(8192, 0.1), (131_072, 2.0)] {
        for memory in ["80GiB", "24GiB", "12GiB", "1GiB"] {
            let text =
                format!("model = 'llama-3.1-8b'\nmax_length = {tokens}\nmemory = '{memory}'\nhost_memory = '128GiB'");
            let settings = Settings::from_toml("the benchmark", &text).unwrap();
            let mut rounds = [(); ROUNDS].map(|()| {
                let started = Instant::now();
                let setup = pollster::block_on(Setup::new(settings.clone(), Task::Plan, drop)).unwrap();
                (started.elapsed(), setup.plan().fits)
            });
            rounds.sort();
            let (time, fits) = rounds[ROUNDS / 2];
            println!("{tokens:8}{memory:>8}{fits:>6}{:9.3}{target_seconds:8.1}", time.as_secs_f64());
        }
    }
}
