//! Before Linux 6.18, a signal can make the kernel drop our answer and repeat a call that we have
//! performed. A `mkdir` would then fail on its own folder. Such a call gets its answer again.

use std::collections::VecDeque;

use crate::run::notify::{Answer, Call};
use crate::run::tracer::Tracer;

/// The repeat follows at once, so few threads can be waiting for one.
const MAX_KEPT: usize = 16;

/// The last answers of the threads that called last.
#[derive(Default)]
pub struct LastAnswers(VecDeque<(Call, Answer)>);

impl LastAnswers {
    pub fn keep(&mut self, call: Call, answer: Answer) {
        self.0.truncate(MAX_KEPT - 1);
        self.0.push_front((call, answer));
    }

    /// The answer to `call`, if it repeats its thread's last one.
    pub fn take(&mut self, tracer: &mut Tracer, call: &Call) -> Option<Answer> {
        let was_restarted = tracer.take_restarted(call.thread);
        self.0.retain(|(it, _)| tracer.tree_of(it.thread).is_some());
        let place = self.0.iter().position(|(it, _)| it.thread == call.thread)?;
        let (last, answer) = self.0.remove(place)?;
        // If a call has been withdrawn unseen since, the restart may be that one's.
        let is_same =
            (last.number, last.args, last.missed) == (call.number, call.args, call.missed);
        (was_restarted && is_same).then_some(answer)
    }
}
