//! The pragmas of OpenMP and OpenACC, as an allow-list: a directive or clause that is not listed may do anything.

use rustc_hash::FxHashSet;

use super::*;

/// What a directive does to the statement that follows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Construct {
    /// It changes no value, as a barrier or a declaration does not.
    Inert,
    /// It stands alone, and lets threads order their work in a way that only the run knows.
    Signal,
    /// It stands alone, and moves data to or from a device.
    Transfer,
    /// The host runs the statement, and data comes back from a device after it.
    DeviceData,
    /// Each thread of a new team runs the statement, or they share it at once.
    Team(Option<WorkSharing>),
    Work(WorkSharing),
    /// The next part of [`WorkSharing::Sections`].
    Section,
    /// A loop whose turns run side by side on one thread.
    Lanes,
    /// An atomic update whose result the thread does not see.
    Update,
    /// Threads run it in any order, with copies of any of its variables.
    Racing,
    /// Likewise, and it may read a device's stale copies.
    Remote,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkSharing {
    Loop,
    Sections,
    Single,
    Master,
}

const PRIVATE_CLAUSES: [&str; 3] = ["private", "firstprivate", "lastprivate"];
/// With the private ones, `default` and `reduction`, the words of the constructs that are understood.
const PLAIN_WORDS: &str = "parallel for simd sections single master masked if num_threads proc_bind shared schedule \
    collapse ordered order nowait safelen simdlen aligned nontemporal allocate copyprivate";
/// Further clauses that give the variables which they name no value that the statement does not compute.
const READING_CLAUSES: &str = "default copyin depend priority final grainsize num_tasks num_teams thread_limit \
    dist_schedule filter critical hint to create present delete async wait num_gangs num_workers vector_length gang \
    worker vector tile is_device_ptr deviceptr use_device use_device_ptr cache device";

#[derive(Debug, PartialEq, Eq)]
pub struct PragmaWords<'a> {
    /// Each with what stands in parentheses after it. The first is `omp`, `acc` or the like.
    words: Vec<(&'a str, &'a str)>,
}

fn is_among(word: &str, words: &str) -> bool {
    words.split_whitespace().any(|listed| listed == word)
}

fn is_in_name(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_' || letter == '$'
}

/// The characters that no bracket encloses, with their positions. Closing brackets of the outermost level count.
fn outermost(text: &str) -> impl Iterator<Item = (usize, char)> {
    let mut depth = 0;
    text.char_indices().filter(move |&(_, letter)| {
        depth += i32::from(matches!(letter, '(' | '[')) - i32::from(matches!(letter, ')' | ']'));
        depth == 0
    })
}

/// What stands before a clause's list, and the variable at the start of each item with whether that is all of it.
fn items(clause: &str) -> (&str, Vec<(&str, bool)>) {
    let colon = outermost(clause).filter(|it| it.1 == ':').last();
    let (modifiers, list) = colon.map_or(("", clause), |(at, _)| (clause[..at].trim(), &clause[at + 1..]));
    (modifiers, names(list))
}

fn names(list: &str) -> Vec<(&str, bool)> {
    let starts = outermost(list).filter(|it| it.1 == ',' || it.1 == ':').map(|it| it.0 + 1);
    let name = |start: usize| {
        let item = list[start..].trim_start_matches(|it| !is_in_name(it));
        let (name, rest) = item.split_at(item.find(|it| !is_in_name(it)).unwrap_or(item.len()));
        (name, rest.trim_start().chars().next().is_none_or(|next| next == ','))
    };
    [0].into_iter().chain(starts).map(name).filter(|it| !it.0.is_empty()).collect()
}

fn words_in(text: &str) -> impl Iterator<Item = &str> {
    text.split(|it| !is_in_name(it)).filter(|word| !word.is_empty())
}

/// The names that stand before an opening parenthesis.
fn called_in(clause: &str) -> impl Iterator<Item = &str> {
    clause
        .match_indices('(')
        .filter_map(|(at, _)| clause[..at].trim_end().rsplit(|it| !is_in_name(it)).next())
        .filter(|it| !it.is_empty())
}

/// Whether an expression in the clause assigns, or gives a function an address.
fn may_assign(clause: &str) -> bool {
    let rest = ["==", "!=", "&&"].iter().fold(clause.to_owned(), |text, harmless| text.replace(harmless, " "));
    let assigns = rest.replace("<=", " ").replace(">=", " ").contains('=');
    assigns
        || ["++", "--", "<<=", ">>="].iter().any(|operator| clause.contains(operator))
        || rest.contains('&') && called_in(clause).next().is_some()
}

impl<'a> PragmaWords<'a> {
    /// `None` for a pragma that starts no thread and moves no data.
    pub fn parse(pragma: &'a str) -> Option<PragmaWords<'a>> {
        let (mut words, mut rest) = (Vec::new(), pragma);
        while let Some(start) = rest.find(is_in_name) {
            let length = rest[start..].find(|it| !is_in_name(it)).unwrap_or(rest.len() - start);
            let (word, after) = rest[start..].split_at(length);
            let after = after.trim_start();
            let end = outermost(after).next().filter(|_| after.starts_with('(')).map(|it| it.0);
            words.push((word, end.map_or("", |end| &after[1..end])));
            rest = &after[end.unwrap_or(0)..];
        }
        let family = words.first()?.0;
        (matches!(family, "omp" | "ompx" | "acc") || family.starts_with("offload")).then_some(PragmaWords { words })
    }

    pub fn construct(&self) -> Construct {
        use Construct::*;
        let words: Vec<&str> = self.words.iter().map(|word| word.0).collect();
        let share = words.iter().find_map(|word| match *word {
            "for" => Some(WorkSharing::Loop),
            "sections" => Some(WorkSharing::Sections),
            "single" => Some(WorkSharing::Single),
            "master" | "masked" => Some(WorkSharing::Master),
            _ => None,
        });
        match words[..] {
            ["omp", "barrier" | "taskwait" | "taskyield" | "ordered" | "unroll" | "nothing" | "error", ..]
            | ["omp", "threadprivate" | "declare" | "begin" | "end" | "requires" | "allocate" | "assume", ..]
            | ["acc", "routine", ..] => Inert,
            ["omp", "flush" | "cancel" | "cancellation" | "scan" | "depobj", ..] => Signal,
            ["omp", "target", "enter" | "exit" | "update", ..]
            | ["acc", "enter" | "exit" | "update" | "wait" | "declare" | "cache" | "init" | "set" | "shutdown", ..] => {
                Transfer
            }
            ["omp", "target", "data", ..] | ["acc", "data" | "host_data", ..] => DeviceData,
            ["omp", "section"] => Section,
            ["omp", "atomic"] | ["omp", "atomic", "update"] => Update,
            ["omp", "parallel", ..] if self.is_understood() => Team(share),
            ["omp", "simd", ..] if self.is_understood() => Lanes,
            ["omp", ..] if let Some(share) = share.filter(|_| self.is_understood()) => Work(share),
            ["omp", "parallel" | "for" | "sections" | "single" | "master" | "masked" | "simd" | "loop", ..]
            | ["omp", "critical" | "atomic" | "task" | "taskloop" | "taskgroup" | "teams" | "distribute", ..] => Racing,
            _ => Remote,
        }
    }

    fn is_understood(&self) -> bool {
        self.words[1..].iter().all(|&(word, inside)| match word {
            _ if may_assign(inside) => false,
            "default" => matches!(inside.trim(), "shared" | "none"),
            "collapse" => inside.trim().parse::<usize>().is_ok(),
            "reduction" => {
                is_among(items(inside).0, "+ - * & | ^ && || max min") && items(inside).1.iter().all(|item| item.1)
            }
            _ => is_among(word, PLAIN_WORDS) || PRIVATE_CLAUSES.contains(&word),
        })
    }

    pub fn has(&self, word: &str) -> bool {
        self.words.iter().any(|it| it.0 == word)
    }

    pub fn has_only(&self, words: &[&str]) -> bool {
        self.words.iter().all(|it| words.contains(&it.0))
    }

    /// The number of nested loops whose turns are shared.
    pub fn depth(&self) -> usize {
        self.words.iter().find(|it| it.0 == "collapse").and_then(|it| it.1.trim().parse().ok()).unwrap_or(1)
    }

    /// The variables in the clauses of that name, each with the clause's modifier or operator.
    pub fn listed(&self, clause: &str) -> impl Iterator<Item = (&'a str, &'a str)> {
        let lists = self.words.iter().filter(move |it| it.0 == clause).map(|it| items(it.1));
        lists.flat_map(|(modifiers, names)| names.into_iter().map(move |name| (name.0, modifiers)))
    }

    /// Whether each thread has a copy of a variable of that name.
    pub fn copies(&self, name: &str) -> bool {
        PRIVATE_CLAUSES.iter().chain(&["reduction"]).any(|clause| self.listed(clause).any(|it| it.0 == name))
    }

    /// The variables that the directive itself may change, with all that they point to.
    pub fn overwritten(&self) -> Vec<&'a str> {
        let only_reads = |&(word, inside): &(&str, &str)| {
            let kind = items(inside).0.rsplit([',', ' ']).next().unwrap_or("");
            let maps_one_way = word == "map" && matches!(kind, "to" | "alloc" | "release" | "delete");
            maps_one_way
                || is_among(word, PLAIN_WORDS)
                || is_among(word, READING_CLAUSES)
                || PRIVATE_CLAUSES.contains(&word)
        };
        let listed = self.words.iter().filter(|word| !only_reads(word)).flat_map(|word| names(word.1));
        let assigned = self.words.iter().filter(|word| may_assign(word.1)).flat_map(|word| words_in(word.1));
        listed.map(|name| name.0).chain(assigned).collect()
    }

    /// The names of the functions that its clauses call, and all the names in those clauses.
    pub fn calls(&self) -> (Vec<&'a str>, Vec<&'a str>) {
        let clauses = || self.words.iter().map(|word| word.1).filter(|it| called_in(it).next().is_some());
        (clauses().flat_map(called_in).collect(), clauses().flat_map(words_in).collect())
    }
}

impl Construct {
    /// Whether other threads, or a device, may run the statement.
    pub fn is_threaded(self) -> bool {
        !matches!(self, Construct::Inert | Construct::Signal | Construct::Transfer | Construct::DeviceData)
    }
}

impl Program {
    /// Those before a statement, outermost first.
    pub fn directives(&self, region: RegionId) -> Vec<PragmaWords<'_>> {
        self[region].pragmas.iter().filter_map(|pragma| PragmaWords::parse(&pragma.text)).collect()
    }

    /// Likewise, if this build acts on them. An edit must hold in other builds too.
    pub fn active_directives(&self, region: RegionId) -> Vec<PragmaWords<'_>> {
        if self.sources.honours_directives(self[region].span) { self.directives(region) } else { Vec::new() }
    }

    /// Those inside functions and outside, each with whether this build acts on it.
    pub fn all_directives(&self) -> impl Iterator<Item = (PragmaWords<'_>, bool)> {
        let pragmas = self.pragmas.iter().chain(self.regions.values().flat_map(|region| &region.pragmas));
        pragmas.filter_map(|it| Some((PragmaWords::parse(&it.text)?, self.sources.honours_directives(it.span))))
    }

    /// The static variables of which each thread has its own.
    pub fn thread_locals(&self) -> FxHashSet<VariableId> {
        let listed = |it: PragmaWords<'_>| it.listed("threadprivate").map(|it| it.0.to_owned()).collect::<Vec<_>>();
        let names: FxHashSet<String> = self.all_directives().flat_map(|it| listed(it.0)).collect();
        let is_own =
            |it: &Variable| it.qualifiers.thread_local || it.name.as_deref().is_some_and(|it| names.contains(it));
        let statics = self.variables.iter().filter(|it| !matches!(it.1.storage, Storage::Automatic(_)));
        statics.filter(|it| is_own(it.1)).map(|it| it.0).collect()
    }

    /// The variables that a clause in a function may mean by these names.
    pub fn variables_called(&self, function: FunctionId, names: &[&str]) -> Vec<VariableId> {
        let is_meant = |it: &Variable| {
            it.name.as_deref().is_some_and(|name| names.contains(&name))
                && !matches!(it.storage, Storage::Automatic(owner) if owner != function)
        };
        if names.is_empty() {
            Vec::new()
        } else {
            self.variables.iter().filter(|it| is_meant(it.1)).map(|it| it.0).collect()
        }
    }

    /// The functions that a directive's clauses may call, apart from the library's that change nothing.
    pub fn functions_called(&self, directive: &PragmaWords) -> Vec<FunctionId> {
        let names = directive.calls().0;
        let only_answers = |it: &Function| {
            let effects = crate::mpi::libc_effects(&it.name).filter(|_| matches!(it.body, Body::External));
            effects.is_some_and(|effects| effects.is_pure() || effects.outside)
        };
        let functions = self.functions.iter().take_while(|_| !names.is_empty());
        functions.filter(|it| names.contains(&&*it.1.name) && !only_answers(it.1)).map(|it| it.0).collect()
    }

    /// Every node that a region evaluates, at any depth.
    pub fn nodes_in(&self, region: RegionId) -> impl Iterator<Item = DataNode> + '_ {
        self.regions_in(region).flat_map(|region| self.own_nodes(region))
    }

    /// Those of its own instructions and condition.
    pub fn own_nodes(&self, region: RegionId) -> impl Iterator<Item = DataNode> + '_ {
        let roots = self[region].instructions().iter().flat_map(|&id| {
            self[id].inputs().into_iter().map(DataNode::from).chain(self[id].outputs().iter().map(|&it| it.into()))
        });
        roots.chain(self[region].expr().map(DataNode::from)).flat_map(|root| self.nodes(root))
    }

    /// The variables that a region names, once for each mention.
    pub fn mentioned_in(&self, region: RegionId) -> impl Iterator<Item = VariableId> + '_ {
        self.nodes_in(region).filter_map(|node| match node {
            DataNode::Place(place) if let PlaceKind::Variable(variable) = self[place].kind => Some(variable),
            _ => None,
        })
    }

    pub fn declared_in(&self, region: RegionId) -> FxHashSet<VariableId> {
        let declared = |id: InstructionId| match self[id].kind {
            InstructionKind::Declare { variable, .. } => Some(variable),
            _ => None,
        };
        self.instructions_in(region).filter_map(declared).collect()
    }

    /// The named variables that a construct in the region takes from outside, so that threads share or copy them.
    pub fn contested_in(&self, region: RegionId) -> FxHashSet<VariableId> {
        let is_threaded = |&it: &RegionId| self.directives(it).iter().any(|it| it.construct().is_threaded());
        let taken = |construct: RegionId| {
            let declared = self.declared_in(construct);
            self.mentioned_in(construct).filter(move |it| self[*it].name.is_some() && !declared.contains(it))
        };
        self.regions_in(region).filter(is_threaded).flat_map(taken).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_listed_directives_and_clauses_are_understood() {
        use Construct::*;
        let cases = [
            ("omp parallel for private (i, j), reduction(+:sum) if(f(a) > (1))", Team(Some(WorkSharing::Loop))),
            ("omp parallel default(none) shared(a)", Team(None)),
            ("omp for simd collapse(2) nowait", Work(WorkSharing::Loop)),
            ("omp parallel for reduction(+:a[0:n])", Racing),
            ("omp parallel for reduction(inscan, +:a)", Racing),
            ("omp parallel for reduction(merge:a)", Racing),
            ("omp parallel for if(n >= 2 && m != 1) reduction(&&:a)", Team(Some(WorkSharing::Loop))),
            ("omp parallel num_threads(n += 2)", Racing),
            ("omp parallel default(firstprivate)", Racing),
            ("omp simd linear(j:2)", Racing),
            ("omp masked filter(1)", Racing),
            ("omp atomic capture", Racing),
            ("omp target teams distribute parallel for", Remote),
            ("omp metadirective when(a: parallel for)", Remote),
            ("acc parallel loop", Remote),
            ("omp target update from(a)", Transfer),
        ];
        for (text, construct) in cases {
            assert_eq!(PragmaWords::parse(text).unwrap().construct(), construct, "{text}");
        }
        assert_eq!(PragmaWords::parse("GCC unroll 4"), None);
    }

    #[test]
    fn a_clause_overwrites_its_variables_unless_it_is_known_not_to() {
        let text = "omp target map(always, to: a[0:n]) map(from: s->b[:n], c) private(d) novel(e)";
        assert_eq!(PragmaWords::parse(text).unwrap().overwritten(), ["from", "s", "c", "e"]);
    }
}
