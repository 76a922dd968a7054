//! A pattern as a graph: steps that take rows, and forks that lead several ways. Each repeat of a group that has a limit
//! is a copy. The nodes' numbers are stored with attempts.

use freshet_plan::{MatchRecognize, PatternPart, PatternStep, is_greedy};
use smallvec::SmallVec;

/// The node after a match's last row.
const END: usize = 0;

enum Node {
    /// `after` is the steps that the next row can go to on leaving this one.
    Step { step: PatternStep, next: usize, after: Vec<usize>, can_end: bool },
    /// In order of preference. The last way is closed to a row that a step of `guard` would take.
    Fork { ways: Vec<usize>, guard: Vec<usize> },
}

pub(super) struct Machine {
    nodes: Vec<Node>,
    start: usize,
    first_steps: Vec<usize>,
    has_forks: bool,
}

/// The step that took an attempt's last row, and how many rows in a row it has taken.
pub(super) type Position = (usize, u32);

impl Machine {
    pub(super) fn new(plan: &MatchRecognize) -> Self {
        let nodes = vec![Node::Fork { ways: Vec::new(), guard: Vec::new() }];
        let mut machine = Self { nodes, start: END, first_steps: Vec::new(), has_forks: plan.shape.is_some() };
        machine.start = machine.add(&plan.whole_pattern(), &plan.pattern, END);
        machine.first_steps = machine.steps_from(machine.start).0;
        for node in 0..machine.nodes.len() {
            let Node::Step { next, .. } = machine.nodes[node] else { continue };
            let found = machine.steps_from(next);
            if let Node::Step { after, can_end, .. } = &mut machine.nodes[node] {
                (*after, *can_end) = found;
            }
        }
        machine
    }

    /// Adds the nodes of `part`, which lead on to `next`, and returns the first.
    fn add(&mut self, part: &PatternPart, steps: &[PatternStep], next: usize) -> usize {
        let node = match *part {
            PatternPart::Step(step) => Node::Step { step: steps[step], next, after: Vec::new(), can_end: false },
            PatternPart::Sequence(ref parts) => {
                return parts.iter().rfold(next, |next, part| self.add(part, steps, next));
            }
            PatternPart::Either(ref parts) => {
                Node::Fork { ways: parts.iter().map(|part| self.add(part, steps, next)).collect(), guard: Vec::new() }
            }
            PatternPart::Repeat { ref part, min, max, greedy } => {
                let mut first = next;
                for _ in 0..max.map_or(1, |max| max - min) {
                    let fork = self.nodes.len();
                    self.nodes.push(Node::Fork { ways: Vec::new(), guard: Vec::new() });
                    let body = self.add(part, steps, if max.is_some() { first } else { fork });
                    let guard = if is_greedy(min, max, greedy) { self.steps_from(body).0 } else { Vec::new() };
                    (self.nodes[fork], first) = (Node::Fork { ways: vec![body, next], guard }, fork);
                }
                return (0..min).fold(first, |next, _| self.add(part, steps, next));
            }
        };
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    /// The steps that can be reached from `node` without taking a row, and whether the end can.
    fn steps_from(&self, node: usize) -> (Vec<usize>, bool) {
        let (mut steps, mut seen, mut open) = (Vec::new(), vec![false; self.nodes.len()], vec![node]);
        while let Some(node) = open.pop() {
            match &self.nodes[node] {
                _ if std::mem::replace(&mut seen[node], true) => {}
                Node::Step { step, next, .. } => {
                    steps.push(node);
                    open.extend((step.min == 0).then_some(next));
                }
                Node::Fork { ways, .. } => open.extend(ways),
            }
        }
        (steps, seen[END])
    }

    #[inline]
    fn step(&self, node: usize) -> (&PatternStep, &[usize], bool) {
        match &self.nodes[node] {
            Node::Step { step, after, can_end, .. } => (step, after, *can_end),
            Node::Fork { .. } => unreachable!("only a step takes rows"),
        }
    }

    #[inline]
    pub(super) fn variable(&self, node: usize) -> usize {
        self.step(node).0.variable
    }

    /// The steps whose conditions decide what becomes of an attempt at its next row.
    #[inline]
    pub(super) fn reach(&self, position: Option<Position>) -> impl Iterator<Item = usize> {
        let (own, later) = position.map_or((None, &self.first_steps[..]), |(node, count)| {
            let (step, after, _) = self.step(node);
            let asks_own = has_room(step, count) || is_greedy(step.min, step.max, step.greedy);
            (asks_own.then_some(node), if count >= step.min { after } else { &[] })
        });
        own.into_iter().chain(later.iter().copied())
    }

    /// Tells `take` each position that the next row leads to, the preferred first. `holds` answers for the steps in reach.
    #[inline]
    pub(super) fn advance(
        &self,
        from: Option<Position>,
        holds: impl Fn(usize) -> bool,
        mut take: impl FnMut(Position),
    ) {
        let mut open = SmallVec::<Position, 8>::from([from.unwrap_or((self.start, 0))]);
        let mut seen = SmallVec::<Position, 8>::new();
        while let Some((node, count)) = open.pop() {
            if self.has_forks {
                if seen.contains(&(node, count)) {
                    continue;
                }
                seen.push((node, count));
            }
            match &self.nodes[node] {
                Node::Step { step, next, .. } => {
                    if has_room(step, count) && holds(node) {
                        take((node, count.saturating_add(1)));
                    }
                    if count >= step.min && !(is_greedy(step.min, step.max, step.greedy) && holds(node)) {
                        open.push((*next, 0));
                    }
                }
                Node::Fork { ways, guard } => {
                    let closed = usize::from(guard.iter().any(|&step| holds(step)));
                    open.extend(ways.iter().rev().skip(closed).map(|&way| (way, 0)));
                }
            }
        }
    }

    /// Whether an attempt that has come this far is a match, and whether it can take more rows.
    #[inline]
    pub(super) fn prospects(&self, (node, count): Position) -> (bool, bool) {
        let (step, after, can_end) = self.step(node);
        (count >= step.min && can_end, has_room(step, count) || !after.is_empty())
    }

    /// The same for all positions that have the same future.
    pub(super) fn simplest(&self, (node, count): Position) -> Position {
        let step = self.step(node).0;
        (node, if step.max.is_none() { count.min(step.min) } else { count })
    }
}

fn has_room(step: &PatternStep, count: u32) -> bool {
    step.max.is_none_or(|max| count < max)
}
