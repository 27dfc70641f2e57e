//! The minimum cut of a network, by augmenting paths.

use std::collections::VecDeque;

pub(super) const SOURCE: usize = 0;
pub(super) const SINK: usize = 1;
/// The capacity of an edge that is never cut.
pub(super) const UNBOUNDED: u32 = u32::MAX / 2;

/// How many edges all the searches may visit, which keeps the time linear in a huge graph.
const MOST_VISITS: usize = 1 << 26;

struct Edge {
    to: usize,
    spare: u32,
}

pub(super) struct Network {
    /// Each edge is followed by its reverse.
    edges: Vec<Edge>,
    leaving: Vec<Vec<usize>>,
}

impl Network {
    pub fn new() -> Self {
        Self { edges: Vec::new(), leaving: vec![Vec::new(); 2] }
    }

    pub fn add_vertex(&mut self) -> usize {
        self.leaving.push(Vec::new());
        self.leaving.len() - 1
    }

    pub fn connect(&mut self, from: usize, to: usize, capacity: u32) {
        for (from, to, spare) in [(from, to, capacity), (to, from, 0)] {
            self.leaving[from].push(self.edges.len());
            self.edges.push(Edge { to, spare });
        }
    }

    /// For each vertex, whether it is on the source's side. Of the cheapest cuts, this one leaves it the fewest.
    pub fn source_side(mut self) -> Option<Vec<bool>> {
        let mut visits = 0;
        while visits < MOST_VISITS {
            let arrivals = self.search(&mut visits);
            let mut was_augmented = false;
            // One search serves every path that ends in another edge of the sink.
            for last in self.leaving[SINK].clone() {
                was_augmented |= self.augment(&arrivals, last ^ 1, &mut visits);
            }
            if !was_augmented {
                return Some(
                    (0..arrivals.len()).map(|vertex| vertex == SOURCE || arrivals[vertex].is_some()).collect(),
                );
            }
        }
        None
    }

    /// The edge by which a breadth-first search from the source reaches each vertex but the sink.
    fn search(&self, visits: &mut usize) -> Vec<Option<usize>> {
        let mut arrivals = vec![None; self.leaving.len()];
        let mut pending = VecDeque::from([SOURCE]);
        *visits += self.edges.len();
        while let Some(vertex) = pending.pop_front() {
            for &index in &self.leaving[vertex] {
                let Edge { to, spare } = self.edges[index];
                if spare > 0 && to != SOURCE && to != SINK && arrivals[to].is_none() {
                    arrivals[to] = Some(index);
                    pending.push_back(to);
                }
            }
        }
        arrivals
    }

    /// Sends what it can along the search's path to the edge `last`, and says whether that was anything.
    fn augment(&mut self, arrivals: &[Option<usize>], last: usize, visits: &mut usize) -> bool {
        let start = |edge: usize| self.edges[edge ^ 1].to;
        let path: Vec<usize> = std::iter::successors(Some(last), |&edge| arrivals[start(edge)]).collect();
        *visits += path.len();
        let is_complete = path.last().is_some_and(|&first| start(first) == SOURCE);
        let flow = path.iter().map(|&edge| self.edges[edge].spare).min().filter(|_| is_complete).unwrap_or(0);
        for edge in path {
            self.edges[edge].spare -= flow;
            self.edges[edge ^ 1].spare += flow;
        }
        flow > 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_other_cut_is_cheaper() {
        const VERTICES: usize = 8;
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let edges: Vec<_> =
                (0..20).map(|_| (random.usize(..VERTICES), random.usize(..VERTICES), random.u32(1..9))).collect();
            let mut network = Network::new();
            (2..VERTICES).for_each(|_| _ = network.add_vertex());
            edges.iter().for_each(|&(from, to, capacity)| network.connect(from, to, capacity));
            let side = network.source_side().unwrap();
            let cost = |holds: &dyn Fn(usize) -> bool| -> u32 {
                edges.iter().filter(|&&(from, to, _)| holds(from) && !holds(to)).map(|edge| edge.2).sum()
            };
            let least = (0..1 << (VERTICES - 2)).map(|bits| cost(&|vertex| (bits << 2 | 1) >> vertex & 1 == 1)).min();
            assert!(side[SOURCE] && !side[SINK]);
            assert_eq!(Some(cost(&|vertex| side[vertex])), least, "seed {seed}");
        }
    }
}
