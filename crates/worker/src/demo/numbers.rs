//! The demo's model and its two tasks.

use serde_json::{Map, json};

/// Left out of the data, so that a right answer is not a remembered one.
pub const UNSEEN: [u32; 3] = [324, 758, 961];

const END: &str = "<end>";
const UNKNOWN: &str = "<?>";
const UNITS: [&str; 9] = ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine"];
const TEENS: [&str; 10] =
    ["ten", "eleven", "twelve", "thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen"];
const TENS: [&str; 8] = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"];

#[derive(Clone, Copy)]
pub enum Style {
    Modern,
    Old,
}

impl Style {
    /// For a number from 100 to 999.
    pub fn say(self, number: u32) -> String {
        let [hundreds, tens, units] = [100, 10, 1].map(|place| (number / place % 10) as usize);
        let rest = match (tens, units, self) {
            (0, 0, _) => String::new(),
            (0, _, _) => format!(" and {}", UNITS[units - 1]),
            (1, _, _) => format!(" and {}", TEENS[units]),
            (_, 0, _) => format!(" and {}", TENS[tens - 2]),
            (_, _, Self::Modern) => format!(" and {} {}", TENS[tens - 2], UNITS[units - 1]),
            (_, _, Self::Old) => format!(" {} and {}", UNITS[units - 1], TENS[tens - 2]),
        };
        format!("{} hundred{rest}", UNITS[hundreds - 1])
    }
}

/// As JSON lines.
pub fn rows(style: Style) -> String {
    // The forms that few numbers have are repeated, or so short a run would hardly meet them.
    let copies = |number: u32| match number % 100 {
        0 => 6,
        1..20 => 2,
        _ => 1,
    };
    let numbers = (100..1000).filter(|number| !UNSEEN.contains(number));
    let row = |number: u32| {
        let turns = [("user", number.to_string()), ("assistant", style.say(number))];
        format!("{}\n", json!({"messages": turns.map(|(role, content)| json!({"role": role, "content": content}))}))
    };
    numbers.map(|number| row(number).repeat(copies(number))).collect()
}

/// A config and a tokenizer with one token for each digit and each word.
pub fn model_files(row_tokens: u32) -> [(&'static str, String); 3] {
    let words =
        [END, UNKNOWN, "=", "hundred", "and"].into_iter().chain(UNITS).chain(TEENS).chain(TENS).map(str::to_owned);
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
