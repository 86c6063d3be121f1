//! Arrow Flight SQL. `GetFlightInfo` runs a statement, and its rows wait for the `DoGet` that takes
//! them.

mod call;
mod catalog;
mod columns;
mod follow;
mod options;
mod prepared;
mod results;
mod server_info;
mod sessions;
mod status;

use std::sync::Arc;

use arrow_flight::error::FlightError;
use arrow_flight::sql::server::{FlightSqlService, PeekableFlightDataStream};
use arrow_flight::sql::{
    ActionClosePreparedStatementRequest, ActionCreatePreparedStatementRequest,
    ActionCreatePreparedStatementResult, Command, CommandGetCatalogs, CommandGetCrossReference,
    CommandGetDbSchemas, CommandGetExportedKeys, CommandGetImportedKeys, CommandGetPrimaryKeys,
    CommandGetSqlInfo, CommandGetTableTypes, CommandGetTables, CommandGetXdbcTypeInfo,
    CommandPreparedStatementQuery, CommandPreparedStatementUpdate, CommandStatementQuery,
    CommandStatementUpdate, DoPutPreparedStatementResult, ProstMessageExt, SqlInfo,
    TicketStatementQuery,
};
use arrow_flight::{
    Action, FlightData, FlightDescriptor, FlightEndpoint, FlightInfo, HandshakeRequest,
    HandshakeResponse, Ticket,
};
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use prost::Message;
use tonic::{Request, Response, Status, Streaming};

use crate::blocking::blocking;
use crate::leadership::Coordinator;
use call::Call;
use prepared::{PreparedHandle, prepared, refusal};
use results::{Rows, WaitingResults};
use sessions::Caller;
pub(crate) use sessions::WithSessions;
use status::{not_leading, status};

type Reply<T> = Result<Response<T>, Status>;
type Items<T> = BoxStream<'static, Result<T, Status>>;
type Asked = Request<FlightDescriptor>;
type Upload = Request<PeekableFlightDataStream>;

pub(crate) struct FlightSql {
    coordinator: Arc<Coordinator>,
    results: WaitingResults,
}

impl FlightSql {
    pub fn new(coordinator: Arc<Coordinator>) -> Self {
        Self {
            coordinator,
            results: WaitingResults::default(),
        }
    }

    fn call<T>(&self, request: &Request<T>) -> Result<Call, Status> {
        let leader = self.coordinator.leading().map_err(not_leading)?;
        let caller = Caller::of(request.extensions()).map_err(status)?;
        Call::new(leader, caller, request.metadata()).map_err(status)
    }

    async fn query(&self, script: &str, asked: Asked) -> Reply<FlightInfo> {
        let rows = self.call(&asked)?.query(script).await?;
        self.offer(rows, asked)
    }

    async fn describe(&self, question: Command, asked: Asked) -> Reply<FlightInfo> {
        let leader = self.coordinator.leading().map_err(not_leading)?;
        let answer = blocking(move || catalog::answer(&leader.context, question)).await;
        self.offer(answer.map_err(status)?.into(), asked)
    }

    fn offer(&self, rows: Rows, asked: Asked) -> Reply<FlightInfo> {
        // The C++ and Java clients cannot read a `FlightInfo` that has no descriptor.
        let info = FlightInfo::new()
            .with_descriptor(asked.into_inner())
            .try_with_schema(&rows.columns)
            .map_err(FlightError::from)?;
        let ticket = TicketStatementQuery {
            statement_handle: self.results.keep(rows),
        };
        let ticket = Ticket::new(ticket.as_any().encode_to_vec());
        Ok(Response::new(
            info.with_endpoint(FlightEndpoint::new().with_ticket(ticket)),
        ))
    }
}

#[tonic::async_trait]
impl FlightSqlService for FlightSql {
    type FlightService = Self;

    /// A client that logs in sends what it is given here from then on. The server's guard has
    /// admitted it already.
    async fn do_handshake(
        &self,
        request: Request<Streaming<HandshakeRequest>>,
    ) -> Reply<Items<HandshakeResponse>> {
        let mut response = Response::new(stream::iter([Ok(HandshakeResponse::default())]).boxed());
        let given = request
            .metadata()
            .get("authorization")
            .and_then(|header| header.to_str().ok());
        if let Some(header) = given
            .and_then(redeal_proto::as_bearer)
            .and_then(|header| header.parse().ok())
        {
            response.metadata_mut().insert("authorization", header);
        }
        Ok(response)
    }

    async fn get_flight_info_statement(
        &self,
        query: CommandStatementQuery,
        asked: Asked,
    ) -> Reply<FlightInfo> {
        self.query(&query.query, asked).await
    }

    async fn do_put_statement_update(
        &self,
        update: CommandStatementUpdate,
        upload: Upload,
    ) -> Result<i64, Status> {
        let call = self.call(&upload)?;
        call.update(&[update.query]).await
    }

    async fn do_get_statement(
        &self,
        ticket: TicketStatementQuery,
        _: Request<Ticket>,
    ) -> Reply<Items<FlightData>> {
        let gone =
            || Status::not_found("the result has been fetched, or has waited too long for that");
        let rows = self.results.take(&ticket.statement_handle);
        Ok(Response::new(rows.ok_or_else(gone)?.into_messages()))
    }

    async fn do_action_create_prepared_statement(
        &self,
        ActionCreatePreparedStatementRequest { query, .. }: ActionCreatePreparedStatementRequest,
        action: Request<Action>,
    ) -> Result<ActionCreatePreparedStatementResult, Status> {
        let description = self.call(&action)?.describe(&query).await;
        prepared(query, description.map_err(status)?)
    }

    async fn do_action_close_prepared_statement(
        &self,
        _: ActionClosePreparedStatementRequest,
        _: Request<Action>,
    ) -> Result<(), Status> {
        Ok(())
    }

    /// The new handle has the statement as it was, for the next values, and then as it is to run.
    async fn do_put_prepared_statement_query(
        &self,
        query: CommandPreparedStatementQuery,
        upload: Upload,
    ) -> Result<DoPutPreparedStatementResult, Status> {
        let handle = PreparedHandle::parse(&query.prepared_statement_handle)?;
        let [script] = &handle.bind(upload.into_inner()).await?[..] else {
            return Err(refusal("a query takes one row of parameters"));
        };
        let bound = PreparedHandle { script, ..handle };
        Ok(DoPutPreparedStatementResult {
            prepared_statement_handle: Some(bound.encode()),
        })
    }

    async fn get_flight_info_prepared_statement(
        &self,
        query: CommandPreparedStatementQuery,
        asked: Asked,
    ) -> Reply<FlightInfo> {
        let handle = PreparedHandle::parse(&query.prepared_statement_handle)?;
        self.query(handle.script, asked).await
    }

    async fn do_put_prepared_statement_update(
        &self,
        update: CommandPreparedStatementUpdate,
        upload: Upload,
    ) -> Result<i64, Status> {
        let call = self.call(&upload)?;
        let handle = PreparedHandle::parse(&update.prepared_statement_handle)?;
        let scripts = handle.bind(upload.into_inner()).await?;
        call.update(&scripts).await
    }

    async fn get_flight_info_sql_info(
        &self,
        question: CommandGetSqlInfo,
        asked: Asked,
    ) -> Reply<FlightInfo> {
        self.describe(Command::CommandGetSqlInfo(question), asked)
            .await
    }

    async fn get_flight_info_xdbc_type_info(
        &self,
        question: CommandGetXdbcTypeInfo,
        asked: Asked,
    ) -> Reply<FlightInfo> {
        self.describe(Command::CommandGetXdbcTypeInfo(question), asked)
            .await
    }

    async fn get_flight_info_catalogs(
        &self,
        question: CommandGetCatalogs,
        asked: Asked,
    ) -> Reply<FlightInfo> {
        self.describe(Command::CommandGetCatalogs(question), asked)
            .await
    }

    async fn get_flight_info_schemas(
        &self,
        question: CommandGetDbSchemas,
        asked: Asked,
    ) -> Reply<FlightInfo> {
        self.describe(Command::CommandGetDbSchemas(question), asked)
            .await
    }

    async fn get_flight_info_tables(
        &self,
        question: CommandGetTables,
        asked: Asked,
    ) -> Reply<FlightInfo> {
        self.describe(Command::CommandGetTables(question), asked)
            .await
    }

    async fn get_flight_info_table_types(
        &self,
        question: CommandGetTableTypes,
        asked: Asked,
    ) -> Reply<FlightInfo> {
        self.describe(Command::CommandGetTableTypes(question), asked)
            .await
    }

    async fn get_flight_info_primary_keys(
        &self,
        question: CommandGetPrimaryKeys,
        asked: Asked,
    ) -> Reply<FlightInfo> {
        self.describe(Command::CommandGetPrimaryKeys(question), asked)
            .await
    }

    async fn get_flight_info_imported_keys(
        &self,
        question: CommandGetImportedKeys,
        asked: Asked,
    ) -> Reply<FlightInfo> {
        self.describe(Command::CommandGetImportedKeys(question), asked)
            .await
    }

    async fn get_flight_info_exported_keys(
        &self,
        question: CommandGetExportedKeys,
        asked: Asked,
    ) -> Reply<FlightInfo> {
        self.describe(Command::CommandGetExportedKeys(question), asked)
            .await
    }

    async fn get_flight_info_cross_reference(
        &self,
        question: CommandGetCrossReference,
        asked: Asked,
    ) -> Reply<FlightInfo> {
        self.describe(Command::CommandGetCrossReference(question), asked)
            .await
    }

    async fn do_action_fallback(
        &self,
        action: Request<Action>,
    ) -> Reply<Items<arrow_flight::Result>> {
        let body = match action.get_ref().r#type.as_str() {
            "GetSessionOptions" => options::get(&self.call(&action)?),
            "SetSessionOptions" => {
                let answer = options::set(self.call(&action)?, action.get_ref()).await;
                answer.map_err(status)?
            }
            "CloseSession" => {
                Caller::of(action.extensions()).map_err(status)?.close();
                options::closed()
            }
            other => return Err(refusal(format!("the action {other} is not supported"))),
        };
        let answer = arrow_flight::Result::new(body);
        Ok(Response::new(stream::iter([Ok(answer)]).boxed()))
    }

    async fn register_sql_info(&self, _: i32, _: &SqlInfo) {}
}
