//! `MPI_Dims_create`. The standard asks only for balance, and the vendors disagree: 72 ranks become 12 by 6 in
//! Open MPI and 9 by 8 in MPICH.

use super::Vendor;

/// `dims` with its zeros filled in, or `None` if the call is erroneous.
pub fn dims_create(vendor: Vendor, nodes: i64, dims: &[i64]) -> Option<Vec<i64>> {
    let given = dims.iter().filter(|&&size| size != 0).try_fold(1i64, |product, &size| product.checked_mul(size))?;
    let free = dims.iter().filter(|&&size| size == 0).count();
    if !(1..=i64::from(i32::MAX)).contains(&nodes) || dims.iter().any(|&size| size < 0) || nodes % given != 0 {
        return None;
    }
    let primes = descending_primes(nodes / given);
    let mut chosen = match vendor {
        Vendor::OpenMpi if free == 0 && !primes.is_empty() => return None,
        _ if free == 0 => Vec::new(),
        Vendor::OpenMpi => greedy(&primes, free),
        Vendor::Mpich => least_spread(&primes, free),
    }
    .into_iter();
    dims.iter().map(|&size| if size == 0 { chosen.next() } else { Some(size) }).collect()
}

fn descending_primes(mut number: i64) -> Vec<i64> {
    let mut primes = Vec::new();
    let mut candidate = 2;
    while number > 1 {
        if candidate * candidate > number {
            candidate = number;
        }
        if number % candidate == 0 {
            primes.push(candidate);
            number /= candidate;
        } else {
            candidate += 1;
        }
    }
    primes.reverse();
    primes
}

/// Each prime goes to the dimension that is smallest so far.
fn greedy(primes: &[i64], free: usize) -> Vec<i64> {
    let mut sizes = vec![1; free];
    for prime in primes {
        if let Some(smallest) = sizes.iter_mut().min() {
            *smallest *= prime;
        }
    }
    sizes.sort_unstable_by(|a, b| b.cmp(a));
    sizes
}

/// A prime above the square root takes a dimension of its own. The rest are split so that the largest and the
/// smallest differ least, and among equals the split with the larger small sizes wins.
fn least_spread(primes: &[i64], free: usize) -> Vec<i64> {
    let product: i64 = primes.iter().product();
    if primes.len() <= free || free == 1 {
        return greedy(primes, free);
    }
    if primes[0] * primes[0] > product {
        return [vec![primes[0]], least_spread(&primes[1..], free - 1)].concat();
    }
    let mut best = Vec::new();
    search(product, free, &mut Vec::new(), &mut best);
    best.reverse();
    best
}

/// Tries every ascending way to extend `sizes` by `free` factors of `rest`.
fn search(rest: i64, free: usize, sizes: &mut Vec<i64>, best: &mut Vec<i64>) {
    if free == 1 {
        if best.last().is_none_or(|largest| rest - sizes[0] <= largest - best[0]) {
            *best = [&sizes[..], &[rest]].concat();
        }
        return;
    }
    let fits = |size: &i64| size.checked_pow(free as u32).is_some_and(|least| least <= rest);
    for size in (sizes.last().copied().unwrap_or(2)..).take_while(fits).filter(|size| rest % size == 0) {
        sizes.push(size);
        search(rest / size, free - 1, sizes, best);
        sizes.pop();
    }
}
