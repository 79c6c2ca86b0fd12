"""The former name of `context`."""

from manyforge.plan.context import PlanContext

Facts = PlanContext
