//! What one simulated run measures.

/// Delays are counted in bins that keep this many of an `f32`'s leading bits, and so are under 1% wide.
const BIN_BITS: u32 = 16;

/// Messages within a node are left out of all of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize)]
pub struct PolicyOutcome {
    /// From a send being issued to its last byte arriving.
    pub mean_delay_seconds: f64,
    /// Within 1%, and never below the true value.
    pub p99_delay_seconds: f64,
    pub max_delay_seconds: f64,
    /// When the last rank ends and the last message has arrived.
    pub finish_seconds: f64,
    pub messages: u64,
    pub bytes: u64,
    pub bytes_on_circuits: u64,
    /// How many times a circuit was set up.
    pub reconfigurations: u64,
    /// How many waits were given up, because nothing that is known could end them.
    pub abandoned_waits: u64,
}

pub(super) struct DelayTally {
    pub outcome: PolicyOutcome,
    total_delay: f64,
    /// Each bin's count, and its longest delay.
    bins: Vec<(u64, f64)>,
}

impl DelayTally {
    pub fn new() -> DelayTally {
        DelayTally { outcome: PolicyOutcome::default(), total_delay: 0.0, bins: vec![(0, 0.0); 1 << (BIN_BITS - 1)] }
    }

    pub fn arrived(&mut self, issued: f64, arrival: f64) {
        let delay = (arrival - issued).abs();
        let bin = &mut self.bins[((delay as f32).to_bits() >> (32 - BIN_BITS)) as usize];
        *bin = (bin.0 + 1, bin.1.max(delay));
        self.total_delay += delay;
        self.outcome.messages += 1;
        self.reached(arrival);
    }

    pub fn reached(&mut self, time: f64) {
        self.outcome.finish_seconds = self.outcome.finish_seconds.max(time);
    }

    pub fn finish(self) -> PolicyOutcome {
        let messages = self.outcome.messages;
        let delay_at = |place: u64| {
            let mut seen = 0;
            let has_it = |bin: &&(u64, f64)| {
                seen += bin.0;
                seen >= place
            };
            self.bins.iter().find(has_it).map_or(0.0, |bin| bin.1)
        };
        PolicyOutcome {
            mean_delay_seconds: self.total_delay / messages.max(1) as f64,
            p99_delay_seconds: delay_at((99 * messages).div_ceil(100)),
            max_delay_seconds: delay_at(messages),
            ..self.outcome
        }
    }
}
