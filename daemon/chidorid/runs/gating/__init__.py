"""The checks that come before a call takes effect: policy, approvals, the limit on calls and the budget."""
