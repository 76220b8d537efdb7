//! The launches for some heads of one sequence. The structs that are named here are in `kernels/attention.cu`.

use std::ops::Range;

use super::pass::{Direction, Pass};
use crate::args;
use crate::device::{Args, Buffer, Halt, Kernel, Session, Shape, Term, WideOperands};
use crate::ops::attention::error::figures::QueryFigures;
use crate::ops::attention::error::gradients::UNFUSED_STORES;
use crate::ops::attention::error::key_gradients::QueryNoise;
use crate::ops::attention::error::narrowing::Narrowing;
use crate::ops::attention::error::products::ProductError;
use crate::ops::attention::error::softmax::{cap_error, storage_error};
use crate::ops::attention::exact;
use crate::ops::attention::settings::{Operand, Sequence};

/// The f64 fields of `Terms`.
const TERMS: usize = 6;
/// What one set of weights is multiplied with, for each plane of `Sums`: the plane of the weights, and the two terms.
const SUMS: [(usize, [Term; 2]); 5] = [
    (0, [Term::Value, Term::Value]),
    (0, [Term::Size, Term::Size]),
    (1, [Term::Value, Term::Size]),
    (2, [Term::Value, Term::Square]),
    (3, [Term::Value, Term::Value]),
];

fn kernel(name: &str) -> Kernel {
    Kernel::new("attention.cu", name)
}

fn planes<const N: usize>(session: &mut Session, len: usize) -> Result<[Buffer; N], Halt> {
    let all = (0..N).map(|_| session.allocate::<f64>(len)).collect::<Result<Vec<_>, _>>()?;
    Ok(all.try_into().expect("so many were made"))
}

/// Some heads' vectors in f64, padded with zeros.
struct Panel {
    values: Buffer,
    tokens: usize,
    /// Without the padding, and with it.
    channels: usize,
    width: usize,
    /// So many query heads take the same one of its heads.
    sharing: usize,
    /// For each of its heads, the part of the values that equal the one in the channel before, and in the token before.
    repeats: Vec<[f64; 2]>,
}

impl Panel {
    fn from(&self, token: usize) -> u64 {
        self.values.address + (8 * token * self.width) as u64
    }

    fn strides(&self) -> [usize; 2] {
        [self.width, self.tokens * self.width]
    }

    fn fields(&self) -> Args {
        args![self.values, self.tokens, self.width]
    }
}

/// The planes of `Sums`. There are four, or five if the weights share an error.
struct Sums(Vec<Buffer>);

impl Sums {
    fn zeros(session: &mut Session, count: usize, len: usize) -> Result<Self, Halt> {
        (0..count).map(|_| session.zeros(len)).collect::<Result<_, _>>().map(Self)
    }

    fn fields(&self) -> Args {
        args![self.0[..]].padded(SUMS.len())
    }

    /// `weights` are the planes of the values, the radii, the variances and any shared error. `first` is an element of the sums.
    fn operands(&self, weights: &[Buffer], vectors: u64, first: usize) -> Vec<WideOperands> {
        let operands = |(sums, (plane, terms)): (&Buffer, (usize, _))| WideOperands {
            addresses: [weights[plane].address, vectors, sums.address + 8 * first as u64],
            terms,
        };
        self.0.iter().zip(SUMS).map(operands).collect()
    }
}

/// The queries of a band, and the keys that any of them sees.
type Band = [Range<usize>; 2];

/// What only the backward pass has.
struct Gradients {
    upstream: Panel,
    /// `dp` and the sizes of its terms.
    dp: [Buffer; 2],
    ds: [Buffer; 4],
    dq: Sums,
    /// The sums of `dk` and of `dv`, each with the `Terms` of its weights.
    of_keys: [(Sums, Buffer); 2],
}

pub struct Heads<'a> {
    pass: &'a Pass<'a>,
    sequence: &'a Sequence,
    heads: Range<usize>,
    /// Of a band, with its padding.
    rows: usize,
    q: Panel,
    k: Panel,
    v: Panel,
    /// A `Head` for each head, and a `Query` for each of its queries.
    head_figures: Buffer,
    query_figures: Buffer,
    /// For each row of a band, those of `p` and of `ds`.
    terms: [Buffer; 2],
    /// `q @ k^T` and the sizes of its terms.
    products: [Buffer; 2],
    p: [Buffer; 3],
    o: Sums,
    gradients: Option<Gradients>,
}

impl<'a> Heads<'a> {
    /// `widest` counts the keys of a band with their padding.
    pub fn new(
        session: &mut Session,
        pass: &'a Pass<'a>,
        sequence: &'a Sequence,
        heads: Range<usize>,
        [rows, widest]: [usize; 2],
    ) -> Result<Self, Halt> {
        let (settings, all_rows, keys) = (pass.context.settings, heads.len() * rows, heads.len() * sequence.keys.len());
        let mut panel = |operand| decode(session, pass, sequence, operand, &heads, rows);
        let (q, k, v) = (panel(Operand::Q)?, panel(Operand::K)?, panel(Operand::V)?);
        let gradients = match pass.direction {
            Direction::Forward => None,
            Direction::Backward => Some(Gradients {
                upstream: panel(Operand::O)?,
                dp: planes(session, all_rows * widest)?,
                ds: planes(session, all_rows * widest)?,
                dq: Sums::zeros(session, 5, all_rows * settings.d)?,
                of_keys: [
                    (Sums::zeros(session, 5, keys * settings.d)?, session.zeros(keys * TERMS)?),
                    (Sums::zeros(session, 4, keys * settings.d_v)?, session.zeros(keys * TERMS)?),
                ],
            }),
        };
        let figures = |(own, head): (usize, usize)| {
            let upstream = gradients.as_ref().map_or(&q, |gradients| &gradients.upstream);
            let [q, k, v, upstream] = [&q, &k, &v, upstream].map(|panel| panel.repeats[own / panel.sharing]);
            let of_scores = ProductError::of(pass.context, settings.d, [q[0], k[0]]);
            let of_dp = ProductError::of(pass.context, settings.d_v, [upstream[0], v[0]]);
            let slope = exact::alibi_slope(pass.context, head).unwrap_or(0.0);
            let (alibi_size, sink) = (slope.abs() * sequence.keys.len() as f64, pass.context.sink(head));
            let errors = [of_scores, of_dp].map(|error| [error.per_size, error.shrinkage]);
            args![errors, slope, alibi_size, sink.unwrap_or(f64::NEG_INFINITY), q[1], k[1], v[1], upstream[1]]
        };
        let figures: Vec<_> = heads.clone().enumerate().map(figures).collect();
        Ok(Self {
            head_figures: session.upload(&args![figures[..]].0)?,
            query_figures: session.allocate::<[f64; QueryFigures::FIELDS]>(heads.len() * sequence.queries.len())?,
            terms: planes(session, all_rows * TERMS)?,
            products: planes(session, all_rows * widest)?,
            p: planes(session, all_rows * widest)?,
            o: Sums::zeros(session, 4, all_rows * settings.d_v)?,
            pass,
            sequence,
            heads,
            rows,
            q,
            k,
            v,
            gradients,
        })
    }

    /// After the backward pass, it returns the figures of each head's queries.
    pub fn run(&self, session: &mut Session, bands: &[Band]) -> Result<Vec<Vec<QueryFigures>>, Halt> {
        for band in bands {
            self.dot_products(session, band, [&self.q, &self.k], self.products)?;
            self.launch_rows(session, "SoftmaxRows", band, args![self.gradients.is_some()])?;
            self.sum_over_keys(session, band, &self.p, &self.v, &self.o)?;
            match &self.gradients {
                None => self.finish_output(session, band)?,
                Some(gradients) => self.add_gradients(session, band, gradients)?,
            }
        }
        let Some(gradients) = &self.gradients else { return Ok(Vec::new()) };
        let bytes = session.bytes(self.query_figures)?;
        let of_query =
            |fields: &[[u8; 8]; QueryFigures::FIELDS]| QueryFigures::of_device(fields.map(f64::from_le_bytes));
        let by_head = bytes.as_chunks().0.as_chunks().0.chunks(self.sequence.queries.len());
        let figures: Vec<Vec<_>> = by_head.map(|queries| queries.iter().map(of_query).collect()).collect();
        self.finish_key_gradients(session, &bands[0], gradients, &figures).map(|()| figures)
    }

    fn stride([_, keys]: &Band) -> usize {
        keys.len().next_multiple_of(Shape::DEPTH)
    }

    /// The fields of `Band`.
    fn fields(&self, band @ [queries, keys]: &Band) -> Args {
        let (context, settings) = (self.pass.context, self.pass.context.settings);
        let sizes = [
            self.heads.len(),
            self.rows,
            queries.start,
            self.sequence.queries.len(),
            Self::stride(band),
            keys.start,
            keys.len(),
        ];
        let window = settings.window.map(|reach| reach.unwrap_or(1 << 40));
        let cap = settings.softcap().map_or([0.0; 2], |cap| [cap, cap_error(context.fast_math)]);
        let model = args![exact::score_factor(context), storage_error(context), cap, self.pass.cores.0];
        let narrowings = [Narrowing::of_probabilities(context), Narrowing::between_steps(context)];
        let buffers = args![self.head_figures, self.query_figures, self.terms, self.products, self.p];
        args![sizes, settings.diagonal(self.sequence, 0), window, model, narrowings, buffers]
    }

    /// Launches a kernel with a block for each row of the band.
    fn launch_rows(&self, session: &mut Session, name: &str, band: &Band, rest: Args) -> Result<(), Halt> {
        session.launch(&kernel(name), self.heads.len() * self.rows, args![self.fields(band), rest])
    }

    fn shape(&self, [m, n, k]: [usize; 3], strides: [[usize; 2]; 3], sharing: usize) -> Shape {
        Shape { batch: self.heads.len(), m, n, k, strides, sharing, accumulates: false }
    }

    fn plane_strides(&self, band: &Band) -> [usize; 2] {
        [Self::stride(band), self.rows * Self::stride(band)]
    }

    /// `a @ b^T` over the band, and the same of their sizes.
    fn dot_products(
        &self,
        session: &mut Session,
        band: &Band,
        [a, b]: [&Panel; 2],
        targets: [Buffer; 2],
    ) -> Result<(), Halt> {
        let ([queries, keys], strides) = (band, [a.strides(), b.strides(), self.plane_strides(band)]);
        let operands = [(targets[0], Term::Value), (targets[1], Term::Size)].map(|(target, term)| WideOperands {
            addresses: [a.from(queries.start), b.from(keys.start), target.address],
            terms: [term; 2],
        });
        self.shape([self.rows, keys.len(), a.width], strides, b.sharing).wide(session, [true, true], &operands)
    }

    fn sum_over_keys(
        &self,
        session: &mut Session,
        band: &Band,
        weights: &[Buffer],
        of: &Panel,
        sums: &Sums,
    ) -> Result<(), Halt> {
        let strides = [self.plane_strides(band), of.strides(), [of.channels, self.rows * of.channels]];
        let shape = self.shape([self.rows, of.channels, Self::stride(band)], strides, of.sharing);
        shape.wide(session, [true, false], &sums.operands(weights, of.from(band[1].start), 0))
    }

    fn add_over_queries(
        &self,
        session: &mut Session,
        band: &Band,
        weights: &[Buffer],
        of: &Panel,
        sums: &Sums,
    ) -> Result<(), Halt> {
        let ([queries, keys], all_keys) = (band, self.sequence.keys.len());
        let strides = [self.plane_strides(band), of.strides(), [of.channels, all_keys * of.channels]];
        let shape = Shape { accumulates: true, ..self.shape([keys.len(), of.channels, self.rows], strides, 1) };
        shape.wide(session, [false, false], &sums.operands(weights, of.from(queries.start), keys.start * of.channels))
    }

    /// The `Expected` of an operand's gradient, or in the forward pass of `o`.
    fn expected(&self, operand: Operand) -> Args {
        let place = self.pass.context.settings.place(operand);
        let name = if self.gradients.is_some() { place.gradient } else { place.name };
        self.pass.expected[name].at(vectors(self.pass, self.sequence, operand, &self.heads).0)
    }

    fn finish_output(&self, session: &mut Session, band: &Band) -> Result<(), Halt> {
        let (context, settings) = (self.pass.context, self.pass.context.settings);
        let first = settings.lse_index(self.sequence.batch, self.heads.start, self.sequence.queries.start);
        let outputs = [self.expected(Operand::O), self.pass.expected["lse"].at([first, 1, settings.sq])];
        let rest = args![
            self.o.fields(),
            self.q.fields(),
            context.pending_scale("v_scale_inv"),
            settings.has_fp8_cache(),
            outputs
        ];
        self.launch_rows(session, "OutputRows", band, rest)
    }

    fn add_gradients(&self, session: &mut Session, band: &Band, own: &Gradients) -> Result<(), Halt> {
        let (context, settings, [(dk, dk_terms), (dv, dv_terms)]) =
            (self.pass.context, self.pass.context.settings, &own.of_keys);
        self.dot_products(session, band, [&own.upstream, &self.v], own.dp)?;
        let planes = args![own.dp, own.ds, settings.scale(), Narrowing::of_score_gradients(context)];
        let (of_o, format) = (Narrowing::between_steps(context), settings.dtype(Operand::Q).format().expect("a float"));
        let model = args![of_o, if context.unfused { UNFUSED_STORES } else { 0.0 }, context.stored_p as usize, format];
        self.launch_rows(
            session,
            "GradientRows",
            band,
            args![planes, self.o.fields(), own.upstream.fields(), settings.d_v, model],
        )?;
        self.sum_over_keys(session, band, &own.ds, &self.k, &own.dq)?;
        self.launch_rows(session, "QueryGradientRows", band, args![own.dq.fields(), self.expected(Operand::Q)])?;

        let args = args![self.fields(band), planes, *dk_terms, *dv_terms, self.sequence.keys.len()];
        session.launch_over(&kernel("ForKeys"), self.heads.len() * band[1].len(), args)?;
        self.add_over_queries(session, band, &own.ds, &self.q, dk)?;
        self.add_over_queries(session, band, &self.p, &own.upstream, dv)
    }

    fn finish_key_gradients(
        &self,
        session: &mut Session,
        any_band: &Band,
        own: &Gradients,
        figures: &[Vec<QueryFigures>],
    ) -> Result<(), Halt> {
        let (keys, group) = (self.sequence.keys.len(), self.pass.context.settings.group());
        let noise: Vec<_> = figures.iter().map(|queries| QueryNoise::of_known(queries.iter().copied())).collect();
        Halt::decline_any([(noise.iter().any(|noise| noise.any_undefined), "a gradient may overflow")])?;
        let credits: Vec<_> = noise.iter().map(|noise| noise.for_each_key(keys)).collect();
        let (credits, sharing) = (session.upload(&args![credits[..]].0)?, self.k.sharing);
        for (operand, (sums, terms)) in [Operand::K, Operand::V].into_iter().zip(&own.of_keys) {
            let heads = [keys, sharing, self.heads.start % group, group];
            let args = args![self.fields(any_band), sums.fields(), *terms, credits, heads, self.expected(operand)];
            session.launch(&kernel("KeyGradientRows"), self.heads.len() / sharing * keys, args)?;
        }
        Ok(())
    }
}

/// The `Vectors` of an operand for these query heads, and how many of them take the same one of the operand's heads.
fn vectors(pass: &Pass, sequence: &Sequence, operand: Operand, heads: &Range<usize>) -> ([usize; 3], usize) {
    let settings = pass.context.settings;
    let (place, group) = (settings.place(operand), if operand.is_on_key_side() { settings.group() } else { 1 });
    let first = place.row(sequence.batch, sequence.tokens(operand).start, heads.start / group);
    ([first, place.token, place.head], group.min(heads.len()))
}

/// [`Operand::O`] stands for `do`.
fn decode(
    session: &mut Session,
    pass: &Pass,
    sequence: &Sequence,
    operand: Operand,
    heads: &Range<usize>,
    band_rows: usize,
) -> Result<Panel, Halt> {
    let (settings, (vectors, sharing)) = (pass.context.settings, vectors(pass, sequence, operand, heads));
    let name = if operand == Operand::O { "do" } else { settings.place(operand).name };
    let format = pass.context.inputs[name].dtype().format().ok_or_else(|| Halt::declined("an input is no float"))?;
    let (count, tokens, channels) = (heads.len() / sharing, sequence.tokens(operand).len(), settings.width(operand));
    // A band's padding reaches past the last token.
    let padded = if operand.is_on_key_side() { tokens + Shape::DEPTH } else { tokens.next_multiple_of(band_rows) };
    let width = channels.next_multiple_of(Shape::DEPTH);
    let values = session.allocate::<f64>(count * padded * width)?;
    let mut panel = Panel { values, tokens: padded, channels, width, sharing, repeats: Vec::new() };

    let parts = session.blocks_for(count * padded * width).div_ceil(count);
    let (counts, least_kept) = (
        session.allocate::<[f64; 3]>(count * parts)?,
        if pass.context.flushes() { format.least_normal() } else { 0.0 },
    );
    let args = args![pass.tensors[name], format, vectors, tokens, channels, parts, least_kept, panel.fields(), counts];
    session.launch(&kernel("DecodePanel"), count * parts, args)?;
    for of_head in session.read(counts, f64::from_le_bytes)?.as_chunks::<3>().0.chunks(parts) {
        let [in_token, over_tokens, unusable] =
            [0, 1, 2].map(|field| of_head.iter().map(|part| part[field]).sum::<f64>());
        Halt::decline_any([(unusable > 0.0, "an input is not finite, or a matrix core may flush it")])?;
        let pairs = |distance: usize| (tokens * channels - distance).max(1) as f64;
        panel.repeats.push([in_token / pairs(1), over_tokens / pairs(channels)]);
    }
    Ok(panel)
}
