//! Tools and calls to them, in the form that templates expect.

use serde_json::{Map, Value, json};

use super::fields::{decoded, is_empty, list};
use crate::error::{Fault, excerpt};

/// `None` for an empty list, which some templates would announce.
pub(super) fn definitions(tools: Value) -> Result<Option<Value>, Fault> {
    let tools = list("tools", without_nulls(tools))?.into_iter().map(|tool| match decoded("tools", tool)? {
        Value::Object(tool) => Ok(wrapped(tool)),
        other => Err(Fault::new(format!("a tool is {}", excerpt(other)), "Describe each tool with a JSON object")),
    });
    let tools = tools.collect::<Result<Vec<_>, _>>()?;
    Ok((!tools.is_empty()).then(|| tools.into()))
}

/// As clients send a function, and so as the template will show it in use. Other kinds of tool stay as they are.
fn wrapped(mut tool: Map<String, Value>) -> Value {
    if tool.contains_key("function") && !tool.contains_key("type") {
        tool.shift_insert(0, "type".into(), "function".into());
    }
    let is_function = tool.get("type").is_none_or(|kind| kind == "function");
    if tool.contains_key("function") || !tool.contains_key("name") || !is_function {
        return tool.into();
    }
    tool.shift_remove("type");
    if !tool.contains_key("parameters")
        && let Some(schema) = tool.shift_remove("input_schema")
    {
        tool.insert("parameters".into(), schema);
    }
    json!({"type": "function", "function": tool})
}

/// Each as `{"type": "function", "function": {"name": ..., "arguments": {...}}}`, with its id if it has one.
pub(super) fn calls(owner: &str, calls: Value) -> Result<Vec<Value>, Fault> {
    let calls = match decoded("tool_calls", without_nulls(calls))? {
        Value::Array(calls) => calls,
        call => vec![call],
    };
    calls.into_iter().map(|one| call(owner, one)).collect()
}

fn call(owner: &str, mut call: Value) -> Result<Value, Fault> {
    let fault = |what: &str| {
        let next_step = r#"Write a call as {"function": {"name": "...", "arguments": {...}}}"#;
        Fault::new(format!("a tool call in {owner} {what}"), next_step)
    };
    if call["name"].is_string() && call.get("function").is_none() {
        let arguments = call.get("arguments").or(call.get("parameters"));
        let mut wrapped = json!({"type": "function", "function": {"name": call["name"], "arguments": arguments}});
        if let Some(id) = call.get("id") {
            wrapped["id"] = id.clone();
        }
        call = wrapped;
    }
    if !call["function"]["name"].is_string() {
        return Err(fault("has no function name"));
    }
    let arguments = &mut call["function"]["arguments"];
    // A template would quote a string again, and the model would learn to write it so.
    *arguments = if is_empty(arguments) { json!({}) } else { decoded("arguments", arguments.take())? };
    if !arguments.is_object() {
        return Err(fault(&format!("has the arguments {}, which are not an object", excerpt(&*arguments))));
    }
    Ok(call)
}

/// Arrow gives each object every property that any row has, as null. A schema's `default` may really be null.
fn without_nulls(value: Value) -> Value {
    match value {
        Value::Array(list) => list.into_iter().map(without_nulls).collect(),
        Value::Object(object) => {
            let kept = object.into_iter().filter(|(name, value)| !value.is_null() || name == "default");
            kept.map(|(name, value)| (name, without_nulls(value))).collect()
        }
        other => other,
    }
}
