//! Sentence embeddings on candle, for texts of changing length.
//!
//! `MINILM` names a folder with the files of sentence-transformers/all-MiniLM-L6-v2.

use std::error::Error;
use std::path::PathBuf;
use std::time::Instant;
use std::{env, fs};

use candle_core::{Device, IndexOp, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::models::bert::{BertModel, DTYPE};
use leakgate::{Check, Kind, Report};
use tokenizers::Tokenizer;

#[global_allocator]
static HEAP: leakgate::Heap = leakgate::Heap::new();

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const WORDS: &str =
    "a tensor that nobody needs should not outlive the step of training that made it";

struct Embedder {
    model: BertModel,
    tokenizer: Tokenizer,
}

impl Embedder {
    fn load() -> Result<Self> {
        let folder =
            PathBuf::from(env::var_os("MINILM").ok_or("set MINILM, as `ci/subjects` does")?);
        let config = serde_json::from_slice(&fs::read(folder.join("config.json"))?)?;
        let weights = fs::read(folder.join("model.safetensors"))?;
        let weights = VarBuilder::from_buffered_safetensors(weights, DTYPE, &Device::Cpu)?;
        let mut tokenizer = Tokenizer::from_file(folder.join("tokenizer.json"))?;
        tokenizer.with_padding(None);
        Ok(Self { model: BertModel::load(weights, &config)?, tokenizer })
    }

    /// The state of the first token, for a text of 1 to 29 words.
    fn embed(&self, number: usize) -> Result<Tensor> {
        let text = Vec::from_iter(WORDS.split(' ').cycle().take(1 + number * 11 % 29)).join(" ");
        let tokens = Tensor::new(self.tokenizer.encode(text, true)?.get_ids(), &Device::Cpu)?;
        let tokens = tokens.unsqueeze(0)?;
        Ok(self.model.forward(&tokens, &tokens.zeros_like()?, None)?.i((0, 0))?)
    }
}

fn timed(check: Check, body: impl FnMut(usize)) -> Report {
    let started = Instant::now();
    let report = check.run(body);
    println!("{report}\nafter {} passes and {:.1?}", report.passes(), started.elapsed());
    report
}

#[leakgate::test]
fn embedding_is_steady() -> Result<()> {
    let embedder = Embedder::load()?;
    assert!(timed(Check::new(), |pass| drop(embedder.embed(pass).unwrap())).is_clean());
    Ok(())
}

#[leakgate::test]
fn keeping_each_embedding_is_growth() -> Result<()> {
    let (embedder, mut index) = (Embedder::load()?, Vec::new());
    let report = timed(Check::new(), |pass| index.push(embedder.embed(pass).unwrap()));
    assert!(!report.is_clean() && report.to_string().contains("self.model.forward("));

    index = Vec::new();
    let report = timed(Check::new().passes(512), |pass| index.push(embedder.embed(pass).unwrap()));
    let [finding] = report.findings() else { panic!("expected one finding") };
    assert_eq!(finding.kind, Kind::Growth);
    assert!(
        finding
            .holder
            .as_ref()
            .is_some_and(|name| name.ends_with("keeping_each_embedding_is_growth"))
    );
    Ok(())
}
