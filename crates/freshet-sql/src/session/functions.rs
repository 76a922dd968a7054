//! Creates user functions, and tells a job which modules it calls.

use std::collections::BTreeSet;
use std::sync::Arc;

use freshet_data::{Error, Field, Result, TypeKind};
use freshet_expr::{Module, UserFunction};
use freshet_plan::JobGraph;

use super::Session;
use crate::binder::{check_distinct, is_built_in};
use crate::catalog::functions::{Body, Function};
use crate::lineage::Used;
use crate::syntax::ast::Name;
use crate::syntax::command::IfExists;
use crate::syntax::function::{CreateFunction, FunctionBody, FunctionKind};
use crate::syntax::unsupported;

/// Reads the WebAssembly module in a file, and checks that it has these exports.
pub type ReadModule = Arc<dyn Fn(&str, &[String]) -> Result<Module> + Send + Sync>;

impl Session {
    /// Without this, `LANGUAGE WASM` is refused.
    #[must_use]
    pub fn with_modules(self, read_module: ReadModule) -> Self {
        Self { read_module: Some(read_module), ..self }
    }

    pub(super) fn create_function(&mut self, create: CreateFunction) -> Result<()> {
        let name = &create.name;
        if is_built_in(&name.text) {
            let error = Error::invalid(format!("{} is a built-in function", name.text));
            return Err(error.with_hint("choose another name").at(name.span));
        }
        match (self.catalog.has_function(name), create.if_exists) {
            (true, IfExists::Keep) => return Ok(()),
            (true, IfExists::Fail) => {
                let error = Error::invalid(format!("function \"{}\" already exists", name.text));
                return Err(error.with_hint("write CREATE OR REPLACE FUNCTION").at(name.span));
            }
            _ => {}
        }
        let function = self.function(create, false)?;
        self.catalog.functions.put(function);
        Ok(())
    }

    pub(super) fn function(&self, create: CreateFunction, shared: bool) -> Result<Function> {
        let name = &create.name;
        let mut uses = BTreeSet::from([Used { name: vec![name.text.clone()], shared, like: None }]);
        check_distinct("parameter", create.parameters.iter().map(|(name, _)| name))?;
        let parameter = |(name, kind): &(Name, TypeKind)| Field::new(&name.text, kind.clone().nullable());
        let parameters: Vec<_> = create.parameters.iter().map(parameter).collect();
        let body = match &create.body {
            FunctionBody::Sql(_) if create.kind != FunctionKind::Scalar => {
                let error = unsupported("a table or aggregate function with a SQL body");
                return Err(error.with_hint("write a view, or use LANGUAGE WASM").at(name.span));
            }
            FunctionBody::Sql(body) => Body::Sql(self.bind(|binder| {
                binder.function_body(&create, &parameters, body).inspect(|_| uses.append(&mut binder.uses.functions))
            })?),
            FunctionBody::Wasm { export, file } => self.wasm_body(&create, export, file)?,
        };
        let CreateFunction { name, temporary, kind, text, .. } = create;
        Ok(Function { name: name.text, temporary, kind, parameters, body: Ok(body), uses, text })
    }

    fn wasm_body(&self, create: &CreateFunction, export: &Name, file: &Name) -> Result<Body> {
        let refuse = |message: &str| Error::invalid(message).at(create.name.span);
        let (kind, span) =
            create.returns.clone().ok_or_else(|| refuse("a WebAssembly function needs RETURNS and a type"))?;
        if let Some(kind) = unreturnable(&kind) {
            return Err(unsupported(format!("{kind} in the result of a WebAssembly function")).at(span));
        }
        let exports = match create.kind {
            FunctionKind::Aggregate if create.parameters.is_empty() => {
                return Err(refuse("an aggregate needs a parameter"));
            }
            FunctionKind::Aggregate => UserFunction::aggregate_exports(&export.text).into(),
            FunctionKind::Scalar | FunctionKind::Table => vec![export.text.clone()],
        };
        let read = self.read_module.as_ref().ok_or_else(|| refuse("this session cannot read WebAssembly modules"))?;
        let module = read(&file.text, &exports);
        let module = module.map_err(|error| error.context(format!("cannot use \"{}\"", file.text)).at(file.span))?;
        let function = UserFunction {
            name: create.name.text.clone(),
            module: module.id.clone(),
            export: export.text.clone(),
            signature: create.parameters.iter().map(|(_, kind)| format!("{kind}, ")).collect::<String>()
                + &kind.to_string(),
            sees_nulls: create.sees_nulls == Some(true),
            deterministic: create.deterministic,
            host: Default::default(),
        };
        Ok(Body::Wasm { function, result: kind.nullable(), module })
    }

    /// A call may be in any part of any operator, and is the only thing there that spells its module's id.
    pub(super) fn attach_modules(&self, mut graph: JobGraph) -> Result<JobGraph> {
        let modules = self.catalog.functions.modules();
        if modules.len() > 0 {
            let json = graph.to_json()?;
            graph.settings.environment.sandbox.modules =
                modules.filter(|module| json.contains(&module.id)).cloned().collect();
        }
        Ok(graph)
    }
}

/// A part of `kind` that has rules which a guest is not trusted to keep, such as distinct keys.
fn unreturnable(kind: &TypeKind) -> Option<&TypeKind> {
    match kind {
        TypeKind::Map(..) | TypeKind::Multiset(_) | TypeKind::Null => Some(kind),
        TypeKind::Array(element) => unreturnable(&element.kind),
        TypeKind::Row(fields) => fields.iter().find_map(|field| unreturnable(&field.ty.kind)),
        _ => None,
    }
}
