//! The graphs of a model as a flat list: each signature's own, and the regions of its nodes.

use std::collections::HashMap;

use xconv_ir::{Graph, Model, Node, Op};

/// From a signature's graph down to a region: the index of a node, and of one of its regions.
pub(crate) type Path = Vec<(usize, usize)>;

#[derive(Debug, Clone)]
pub(crate) struct Scope {
    pub signature: usize,
    pub path: Path,
}

impl Scope {
    pub fn graph<'m>(&self, model: &'m Model) -> &'m Graph {
        let top = &model.signatures[self.signature].graph;
        self.path.iter().fold(top, |graph, &(node, region)| &graph.nodes[node].regions[region])
    }

    pub fn graph_mut<'m>(&self, model: &'m mut Model) -> &'m mut Graph {
        let top = &mut model.signatures[self.signature].graph;
        self.path.iter().fold(top, |graph, &(node, region)| &mut graph.nodes[node].regions[region])
    }

    /// Whether the graph is a part of a composite, which must go on computing what its name says.
    pub fn is_decomposition(&self, model: &Model) -> bool {
        let mut graph = &model.signatures[self.signature].graph;
        self.path.iter().any(|&(node, region)| {
            let holder = &graph.nodes[node];
            graph = &holder.regions[region];
            matches!(holder.op, Op::Composite(_))
        })
    }

    pub fn is_loop_body(&self, model: &Model) -> bool {
        let Some((&(node, 1), outer)) = self.path.split_last() else { return false };
        Self { path: outer.to_vec(), ..*self }.graph(model).nodes[node].op == Op::While
    }

    pub fn is_region(&self) -> bool {
        !self.path.is_empty()
    }
}

/// Each graph comes before its regions, in the order of [`each_graph_mut`].
#[derive(Debug)]
pub(crate) struct Scopes {
    pub list: Vec<Scope>,
    /// For each signature.
    places: Vec<HashMap<Path, usize>>,
}

impl Scopes {
    pub fn of(model: &Model) -> Self {
        let mut scopes = Self { list: Vec::new(), places: vec![HashMap::new(); model.signatures.len()] };
        for (signature, entry) in model.signatures.iter().enumerate() {
            scopes.add(&entry.graph, Scope { signature, path: Vec::new() });
        }
        scopes
    }

    fn add(&mut self, graph: &Graph, scope: Scope) {
        self.places[scope.signature].insert(scope.path.clone(), self.list.len());
        self.list.push(scope.clone());
        for (index, node) in graph.nodes.iter().enumerate() {
            for (number, region) in node.regions.iter().enumerate() {
                self.add(region, Scope { path: [&scope.path[..], &[(index, number)]].concat(), ..scope });
            }
        }
    }

    /// The place in the list of a graph that the model has.
    pub fn place(&self, signature: usize, path: &[(usize, usize)]) -> usize {
        self.places[signature][path]
    }

    /// The places of the `count` regions of one node in the scope at `place`.
    pub fn regions(&self, place: usize, node: usize, count: usize) -> impl Iterator<Item = usize> {
        let Scope { signature, path } = &self.list[place];
        (0..count).map(move |region| self.place(*signature, &[path, &[(node, region)][..]].concat()))
    }
}

/// Lets `change` rewrite each graph, before its regions.
pub(crate) fn each_graph_mut<E>(
    model: &mut Model,
    change: &mut impl FnMut(&mut Graph) -> Result<(), E>,
) -> Result<(), E> {
    fn visit<E>(graph: &mut Graph, change: &mut impl FnMut(&mut Graph) -> Result<(), E>) -> Result<(), E> {
        change(graph)?;
        graph.nodes.iter_mut().flat_map(|node| &mut node.regions).try_for_each(|region| visit(region, change))
    }
    model.signatures.iter_mut().try_for_each(|signature| visit(&mut signature.graph, change))
}

pub(crate) fn graphs(model: &Model) -> Vec<&Graph> {
    Scopes::of(model).list.iter().map(|scope| scope.graph(model)).collect()
}

/// Every node, with the graph that it is in.
pub(crate) fn nodes(model: &Model) -> impl Iterator<Item = (&Graph, &Node)> {
    graphs(model).into_iter().flat_map(|graph| graph.nodes.iter().map(move |node| (graph, node)))
}
