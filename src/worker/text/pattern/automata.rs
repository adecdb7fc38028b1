//! Runs the regex library's automata one byte at a time.
//!
//! A lazy DFA finds where a match ends, and a reversed one where it starts. Groups, and word
//! boundaries beside other characters than ASCII, need the NFA.

use std::error::Error;
use std::io;
use std::rc::Rc;

use grep_matcher::Match;
use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::nfa::thompson::{self, State, WhichCaptures};
use regex_automata::util::prefilter::Prefilter;
use regex_automata::util::primitives::StateID;
use regex_automata::{Anchored, Input, MatchKind};
use regex_syntax::hir::Hir;

use super::{Groups, Meter};

pub struct Automata {
    forward: DFA,
    reverse: DFA,
    /// Finds the places where a match can start.
    prefix: Option<Prefilter>,
}

pub struct Caches {
    forward: Cache,
    reverse: Cache,
    /// For each state of the NFA, the last round that reached it.
    reached: Vec<u64>,
    round: u64,
}

/// A state of the NFA, and where each group started and ended on the way to it.
type Thread = (StateID, Rc<Vec<Option<usize>>>);

/// What a DFA found.
enum Scan {
    Offset(usize),
    Nothing,
    CannotTell,
}

impl Automata {
    pub fn new(hir: &Hir) -> Result<Automata, Box<dyn Error>> {
        let build = |nfa: thompson::Config, kind| -> Result<DFA, Box<dyn Error>> {
            let mut compiler = thompson::Compiler::new();
            let nfa = compiler.configure(nfa.utf8(false)).build_from_hir(hir)?;
            let config = DFA::config()
                .match_kind(kind)
                .unicode_word_boundary(true)
                .skip_cache_capacity_check(true);
            Ok(DFA::builder().configure(config).build_from_nfa(nfa)?)
        };
        let reversed = thompson::Config::new()
            .reverse(true)
            .which_captures(WhichCaptures::None);
        Ok(Automata {
            forward: build(thompson::Config::new(), MatchKind::LeftmostFirst)?,
            reverse: build(reversed, MatchKind::All)?,
            prefix: Prefilter::from_hir_prefix(MatchKind::LeftmostFirst, hir),
        })
    }

    pub fn caches(&self) -> Caches {
        Caches {
            forward: self.forward.create_cache(),
            reverse: self.reverse.create_cache(),
            reached: vec![0; self.forward.get_nfa().states().len()],
            round: 0,
        }
    }

    fn next_start(&self, text: &[u8], at: usize) -> Option<usize> {
        match &self.prefix {
            Some(prefix) => Some(prefix.find(text, (at..text.len()).into())?.start),
            None => Some(at),
        }
    }

    pub fn find(
        &self,
        caches: &mut Caches,
        meter: &Meter,
        text: &[u8],
        at: usize,
    ) -> io::Result<Option<Match>> {
        let Some(at) = self.next_start(text, at) else {
            return Ok(None);
        };
        let input = Input::new(text).range(at..);
        match scan(&self.forward, &mut caches.forward, meter, &input)? {
            Scan::Nothing => return Ok(None),
            Scan::CannotTell => {}
            Scan::Offset(end) => {
                let input = input.range(at..end).anchored(Anchored::Yes);
                if let Scan::Offset(start) =
                    scan(&self.reverse, &mut caches.reverse, meter, &input)?
                {
                    return Ok(Some(Match::new(start, end)));
                }
            }
        }
        let groups = self.simulate(caches, meter, text, at)?;
        Ok(groups.and_then(|groups| groups[0]))
    }

    /// Pike's algorithm: all ways through the NFA advance together, the preferred one first.
    pub fn simulate(
        &self,
        caches: &mut Caches,
        meter: &Meter,
        text: &[u8],
        mut at: usize,
    ) -> io::Result<Option<Groups>> {
        let nfa = self.forward.get_nfa();
        let no_slots = Rc::new(vec![None; nfa.group_info().slot_len()]);
        let mut found = None;
        let mut stack: Vec<Thread> = Vec::new();
        let mut threads: Vec<Thread> = Vec::new();
        while at <= text.len() {
            meter.count(1)?;
            if threads.is_empty() {
                let next = found.is_none().then(|| self.next_start(text, at));
                let Some(start) = next.flatten() else { break };
                at = start;
            }
            if found.is_none() {
                threads.push((nfa.start_anchored(), Rc::clone(&no_slots)));
            }
            stack.extend(threads.drain(..).rev());
            caches.round += 1;
            while let Some((id, mut slots)) = stack.pop() {
                if std::mem::replace(&mut caches.reached[id], caches.round) == caches.round {
                    continue;
                }
                match nfa.state(id) {
                    State::Look { look, next } => {
                        if nfa.look_matcher().matches(*look, text, at) {
                            stack.push((*next, slots));
                        }
                    }
                    State::Union { alternates } => {
                        stack.extend(alternates.iter().rev().map(|id| (*id, Rc::clone(&slots))));
                    }
                    State::BinaryUnion { alt1, alt2 } => {
                        stack.extend([(*alt2, Rc::clone(&slots)), (*alt1, slots)]);
                    }
                    State::Capture { next, slot, .. } => {
                        Rc::make_mut(&mut slots)[*slot] = Some(at);
                        stack.push((*next, slots));
                    }
                    State::Match { .. } => {
                        found = Some(slots);
                        stack.clear();
                    }
                    state => threads.extend(after_byte(state, text, at).map(|id| (id, slots))),
                }
            }
            at += 1;
        }
        let group = |ends: &[Option<usize>]| Some(Match::new(ends[0]?, ends[1]?));
        Ok(found.map(|slots| slots.chunks(2).map(group).collect()))
    }
}

fn after_byte(state: &State, text: &[u8], at: usize) -> Option<StateID> {
    match state {
        State::ByteRange { trans } => trans.matches(text, at).then_some(trans.next),
        State::Sparse(transitions) => transitions.matches(text, at),
        State::Dense(transitions) => transitions.matches(text, at),
        _ => None,
    }
}

/// Finds the far end of the match in `input`, in the direction of the DFA.
fn scan(dfa: &DFA, cache: &mut Cache, meter: &Meter, input: &Input) -> io::Result<Scan> {
    let is_reverse = dfa.get_nfa().is_reverse();
    let start = if is_reverse {
        dfa.start_state_reverse(cache, input)
    } else {
        dfa.start_state_forward(cache, input)
    };
    let Ok(mut state) = start else {
        return Ok(Scan::CannotTell);
    };
    let mut found = Scan::Nothing;
    // A DFA reports a match one byte late.
    for done in 0..=input.get_span().len() {
        meter.count(1)?;
        let (offset, index) = if is_reverse {
            (input.end() - done, (input.end() - done).wrapping_sub(1))
        } else {
            (input.start() + done, input.start() + done)
        };
        let next = match input.haystack().get(index) {
            Some(byte) => dfa.next_state(cache, state, *byte),
            None => dfa.next_eoi_state(cache, state),
        };
        state = match next {
            Ok(next) if !next.is_quit() => next,
            _ => return Ok(Scan::CannotTell),
        };
        if state.is_match() {
            found = Scan::Offset(offset);
        } else if state.is_dead() {
            break;
        }
    }
    Ok(found)
}
