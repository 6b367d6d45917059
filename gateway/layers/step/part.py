"""What a step's response means for other callers: who may reuse it, and whether it repeats the step's credentials."""

from typing import Any

from gateway.compose.call import Answered, Tolerated
from gateway.compose.state import StepCall, StepHandler
from gateway.http.reuse import note_part, reuse_of
from gateway.layers.context import BuildContext
from gateway.layers.layer import Place, StepLayer
from gateway.layers.upstream.credentials import fixed_among
from gateway.upstream.credentials import OwnCredentials, is_credential


class PartLayer(StepLayer[str]):
    """It is next to the call, so it sees each page, item and batch, and a secondary's response."""

    key = "part"

    @classmethod
    def read(cls, place: Place) -> str | None:
        upstream: str | None = place.section.upstream
        return upstream

    def wrap(self, inner: StepHandler, build: BuildContext) -> StepHandler:
        async def noted(call: StepCall) -> Any:
            try:
                return await inner(call)
            finally:
                if call.response is not None:
                    note_part(call.state.request.context, reuse_of(call.response.headers))

        own = OwnCredentials(fixed_among(self.step.headers), self._secret_variables(build))
        return _screened(noted, own) if own else noted

    def _secret_variables(self, build: BuildContext) -> list[bytes]:
        """Some APIs take their key in the URL or the body, and quote it in an error."""
        step = self.step
        sent = str((step.path, step.query, step.headers, step.body, step.form))
        used = [(use.name.lower().encode(), use.value) for use in build.config.variables.uses]
        return [value.encode() for name, value in used if value in sent and is_credential(name, value.encode())]


def _screened(inner: StepHandler, own: OwnCredentials) -> StepHandler:
    async def screened(call: StepCall) -> Any:
        try:
            return await inner(call)
        except (Answered, Tolerated) as refusal:
            assert call.request is not None
            call.response = None  # no template reads it unless it passes
            await own.screen(refusal.response, call.request.headers, call.request.context)
            call.response = refusal.response
            raise

    return screened
