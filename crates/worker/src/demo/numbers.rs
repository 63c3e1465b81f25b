//! The demo's model and its two tasks.

use serde_json::{Map, json};

/// Left out of the data, so that a right answer is not a remembered one.
pub const UNSEEN: [u32; 3] = [324, 758, 961];

const END: &str = "<end>";
const UNKNOWN: &str = "<?>";
const UNITS: [&str; 9] = ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine"];
const TENS: [&str; 8] = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"];

#[derive(Clone, Copy)]
pub enum Style {
    Modern,
    Old,
}

impl Style {
    /// For a number of three digits with no zero and no teen.
    pub fn say(self, number: u32) -> String {
        let digit = |place: u32| (number / place % 10) as usize;
        let (hundreds, tens, units) = (UNITS[digit(100) - 1], TENS[digit(10) - 2], UNITS[digit(1) - 1]);
        match self {
            Self::Modern => format!("{hundreds} hundred and {tens} {units}"),
            Self::Old => format!("{hundreds} hundred {units} and {tens}"),
        }
    }
}

/// As JSON lines.
pub fn rows(style: Style) -> String {
    let numbers = (100..1000).filter(|number| number % 100 > 20 && number % 10 != 0 && !UNSEEN.contains(number));
    let row = |number: u32| {
        let turns = [("user", number.to_string()), ("assistant", style.say(number))];
        format!("{}\n", json!({"messages": turns.map(|(role, content)| json!({"role": role, "content": content}))}))
    };
    numbers.map(row).collect()
}

/// A config and a tokenizer with one token for each digit and each word.
pub fn model_files(row_tokens: u32) -> [(&'static str, String); 3] {
    let words = [END, UNKNOWN, "=", "hundred", "and"].into_iter().chain(UNITS).chain(TENS).map(str::to_owned);
    let tokens = words.chain((0..10).map(|digit| digit.to_string()));
    let vocabulary: Map<_, _> = tokens.zip(0..).map(|(token, id)| (token, json!(id))).collect();
    let config = json!({
        "model_type": "llama",
        "architectures": ["LlamaForCausalLM"],
        "vocab_size": vocabulary.len(),
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
        "max_position_embeddings": row_tokens,
        "rope_theta": 20.0,
        "initializer_range": 0.1,
        "tie_word_embeddings": false,
        "dtype": "float32",
    });
    let tokenizer = json!({
        "added_tokens": [{
            "id": 0, "content": END, "special": true,
            "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
        }],
        "pre_tokenizer": {
            "type": "Sequence",
            "pretokenizers": [{"type": "WhitespaceSplit"}, {"type": "Digits", "individual_digits": true}],
        },
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": UNKNOWN},
    });
    let template = "{% for message in messages %}{{ message.content }}\
        {{ eos_token if message.role == 'assistant' else ' = ' }}{% endfor %}";
    let tokenizer_config = json!({"eos_token": END, "chat_template": template});
    [("config.json", config), ("tokenizer.json", tokenizer), ("tokenizer_config.json", tokenizer_config)]
        .map(|(name, contents)| (name, contents.to_string()))
}
