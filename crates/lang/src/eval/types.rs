//! The types of the language, and the one type that several can all become.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Type {
    /// Not decided: the type of a bare `null`, and `any` in a constraint.
    Any,
    Bool,
    Number,
    String,
    List(Arc<Type>),
    Set(Arc<Type>),
    Map(Arc<Type>),
    Tuple(Arc<[Type]>),
    Object(Arc<BTreeMap<String, Type>>),
}

impl Type {
    pub fn list(element: Self) -> Self {
        Self::List(Arc::new(element))
    }

    pub fn set(element: Self) -> Self {
        Self::Set(Arc::new(element))
    }

    pub fn map(element: Self) -> Self {
        Self::Map(Arc::new(element))
    }

    pub fn is_primitive(&self) -> bool {
        matches!(self, Self::Bool | Self::Number | Self::String)
    }

    pub fn is_sequence(&self) -> bool {
        matches!(self, Self::List(_) | Self::Set(_) | Self::Tuple(_))
    }

    pub fn is_mapping(&self) -> bool {
        matches!(self, Self::Map(_) | Self::Object(_))
    }

    /// The types directly inside this one.
    pub fn members(&self) -> Vec<Self> {
        match self {
            Self::List(element) | Self::Set(element) | Self::Map(element) => {
                vec![(**element).clone()]
            }
            Self::Tuple(elements) => elements.to_vec(),
            Self::Object(attributes) => attributes.values().cloned().collect(),
            _ => Vec::new(),
        }
    }

    pub fn has_any(&self) -> bool {
        *self == Self::Any || self.members().iter().any(Self::has_any)
    }

    /// The most specific type that all of `types` convert to.
    pub fn unify(types: &[Self]) -> Option<Self> {
        let types: Vec<&Self> = types.iter().filter(|&ty| *ty != Self::Any).collect();
        let Some(&first) = types.first() else { return Some(Self::Any) };
        let all = |test: &dyn Fn(&Self) -> bool| types.iter().all(|ty| test(ty));
        if all(&|ty| ty == first) {
            return Some(first.clone());
        }
        if all(&Self::is_primitive) {
            return types.contains(&&Self::String).then_some(Self::String);
        }
        let members: Vec<Vec<Self>> = types.iter().map(|ty| ty.members()).collect();
        let element = || Self::unify(&members.concat());
        let column = |index: usize| {
            Self::unify(&members.iter().map(|row| row[index].clone()).collect::<Vec<_>>())
        };
        match first {
            Self::Tuple(shape)
                if all(&|ty| matches!(ty, Self::Tuple(t) if t.len() == shape.len())) =>
            {
                (0..shape.len()).map(column).collect::<Option<_>>().map(Self::Tuple)
            }
            Self::Object(shape)
                if all(&|ty| matches!(ty, Self::Object(o) if o.keys().eq(shape.keys()))) =>
            {
                let attributes = shape.keys().enumerate();
                let attributes =
                    attributes.map(|(index, name)| Some((name.clone(), column(index)?)));
                Some(Self::Object(Arc::new(attributes.collect::<Option<_>>()?)))
            }
            _ if all(&Self::is_mapping) => element().map(Self::map),
            _ if all(&Self::is_sequence) => {
                let has_set = types.iter().any(|ty| matches!(ty, Self::Set(_)));
                let has_list = types.iter().any(|ty| matches!(ty, Self::List(_)));
                element().map(if has_set && !has_list { Self::set } else { Self::list })
            }
            _ => None,
        }
    }

    /// The outermost type with its article, for a message.
    pub fn noun(&self) -> &'static str {
        match self {
            Self::Any => "a value",
            Self::Bool => "a bool",
            Self::Number => "a number",
            Self::String => "a string",
            Self::List(_) => "a list",
            Self::Set(_) => "a set",
            Self::Map(_) => "a map",
            Self::Tuple(_) => "a tuple",
            Self::Object(_) => "an object",
        }
    }

    /// As `terraform output -json` writes a type.
    pub fn to_json(&self) -> serde_json::Value {
        use serde_json::json;
        match self {
            Self::Any => json!("dynamic"),
            Self::Bool | Self::Number | Self::String => json!(self.to_string()),
            Self::List(element) => json!(["list", element.to_json()]),
            Self::Set(element) => json!(["set", element.to_json()]),
            Self::Map(element) => json!(["map", element.to_json()]),
            Self::Tuple(elements) => {
                json!(["tuple", elements.iter().map(Self::to_json).collect::<Vec<_>>()])
            }
            Self::Object(attributes) => {
                let attributes = attributes.iter().map(|(name, ty)| (name, ty.to_json()));
                json!(["object", attributes.collect::<BTreeMap<_, _>>()])
            }
        }
    }

    /// Undoes [`Self::to_json`]. What is not understood is `any`.
    pub fn from_json(json: &serde_json::Value) -> Self {
        let inner = &json[1];
        match json.as_str().or(json[0].as_str()) {
            Some("bool") => Self::Bool,
            Some("number") => Self::Number,
            Some("string") => Self::String,
            Some("list") => Self::list(Self::from_json(inner)),
            Some("set") => Self::set(Self::from_json(inner)),
            Some("map") => Self::map(Self::from_json(inner)),
            Some("tuple") if let Some(elements) = inner.as_array() => {
                Self::Tuple(elements.iter().map(Self::from_json).collect())
            }
            Some("object") if let Some(attributes) = inner.as_object() => {
                let types = attributes.iter().map(|(name, ty)| (name.clone(), Self::from_json(ty)));
                Self::Object(Arc::new(types.collect()))
            }
            _ => Self::Any,
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Any => f.write_str("any"),
            Self::Bool => f.write_str("bool"),
            Self::Number => f.write_str("number"),
            Self::String => f.write_str("string"),
            Self::List(element) => write!(f, "list({element})"),
            Self::Set(element) => write!(f, "set({element})"),
            Self::Map(element) => write!(f, "map({element})"),
            Self::Tuple(elements) => {
                let elements: Vec<_> = elements.iter().map(Self::to_string).collect();
                write!(f, "tuple([{}])", elements.join(", "))
            }
            Self::Object(attributes) => {
                let pairs: Vec<_> =
                    attributes.iter().map(|(k, ty)| format!("{k} = {ty}")).collect();
                write!(f, "object({{{}}})", pairs.join(", "))
            }
        }
    }
}
