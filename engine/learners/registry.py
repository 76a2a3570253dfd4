"""Every learner, by name. Adding one takes its module and a line here."""

from typing import Any

from engine.learners.additive.learner import Additive
from engine.learners.base import Learner
from engine.learners.bayes.naive import NaiveBayes
from engine.learners.bayes.network import BayesNet
from engine.learners.boosting.learner import Boosting
from engine.learners.constant import Constant
from engine.learners.forecasting.learners import FORECASTERS
from engine.learners.glm import Glm
from engine.learners.kernel_ridge.learner import KernelRidge
from engine.learners.linear.ridge import Linear, Ridge
from engine.learners.logistic.learner import Logistic
from engine.learners.mlp.learner import Mlp
from engine.learners.neighbors.knn import Knn
from engine.learners.neighbors.local import LocallyWeighted
from engine.learners.rectangle.learner import RectangleLearner
from engine.learners.sparse_linear.learner import ElasticNet, Lasso
from engine.learners.stochastic_boosting.learner import StochasticBoosting
from engine.learners.svm.learner import Svm
from engine.learners.tabular_mlp.learner import TabularMlp
from engine.learners.trees.learners import ExtraTrees, RandomForest, Tree

_INSTANCES: list[Learner[Any]] = [
    Constant(),
    Linear(),
    Ridge(),
    Logistic(),
    Glm(),
    Additive(),
    Tree(),
    RandomForest(),
    ExtraTrees(),
    Boosting(),
    StochasticBoosting(),
    KernelRidge(),
    ElasticNet(),
    Lasso(),
    Svm(),
    Mlp(),
    TabularMlp(),
    NaiveBayes(),
    BayesNet(),
    Knn(),
    LocallyWeighted(),
    RectangleLearner(),
]

LEARNERS = {learner.name: learner for learner in _INSTANCES}
"""Those that fit a matrix of features."""
ALL_LEARNERS: dict[str, Learner[Any]] = LEARNERS | {forecaster.name: forecaster for forecaster in FORECASTERS}
