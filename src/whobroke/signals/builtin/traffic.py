"""What the users bring. Expected values allow for both of these, which the table works out from its runs."""

from whobroke.signals.declaration import declare

declare("label", label="runs with {}", family="input", stage=0, role="segment")
declare(
    "conversation_turn", label="turn of the conversation", family="input", unit="count", stage=0, role="turn_number"
)
