// PETSc's conjugate gradients, with Jacobi's preconditioner, on the five-point Laplacian, for bench/programs.
// A solve reaches rounding error in about 150 iterations, so the 40,000 are 400 solves of 100.
#include <petscksp.h>

enum { SIDE = 63, UNKNOWNS = SIDE * SIDE, SOLVES = 400, ITERATIONS = 100 };

static PetscErrorCode assemble(Mat *matrix) {
  PetscInt first, end;
  PetscCall(MatCreateAIJ(PETSC_COMM_WORLD, PETSC_DECIDE, PETSC_DECIDE, UNKNOWNS, UNKNOWNS, 5, NULL, 4, NULL, matrix));
  PetscCall(MatGetOwnershipRange(*matrix, &first, &end));
  for (PetscInt row = first; row < end; row++) {
    PetscInt x = row % SIDE, y = row / SIDE;
    // PETSc skips a negative column, which here is a neighbour beyond the edge.
    PetscInt columns[] = {row, x > 0 ? row - 1 : -1, x < SIDE - 1 ? row + 1 : -1, y > 0 ? row - SIDE : -1,
                          y < SIDE - 1 ? row + SIDE : -1};
    PetscScalar stencil[] = {4, -1, -1, -1, -1};
    PetscCall(MatSetValues(*matrix, 1, &row, 5, columns, stencil, INSERT_VALUES));
  }
  PetscCall(MatAssemblyBegin(*matrix, MAT_FINAL_ASSEMBLY));
  return MatAssemblyEnd(*matrix, MAT_FINAL_ASSEMBLY);
}

static PetscErrorCode create_solver(Mat matrix, KSP *solver) {
  PC preconditioner;
  PetscCall(KSPCreate(PETSC_COMM_WORLD, solver));
  PetscCall(KSPSetOperators(*solver, matrix, matrix));
  PetscCall(KSPSetType(*solver, KSPCG));
  PetscCall(KSPGetPC(*solver, &preconditioner));
  PetscCall(PCSetType(preconditioner, PCJACOBI));
  return KSPSetTolerances(*solver, 0, 0, PETSC_DEFAULT, ITERATIONS);
}

int main(int argc, char **argv) {
  Mat matrix;
  Vec solution, right_side;
  KSP solver;
  PetscInt total = 0;
  PetscReal errors = 0;
  PetscCall(PetscInitialize(&argc, &argv, NULL, NULL));
  PetscCall(assemble(&matrix));
  PetscCall(create_solver(matrix, &solver));
  // The exact solution is 1 everywhere.
  PetscCall(MatCreateVecs(matrix, &solution, &right_side));
  PetscCall(VecSet(solution, 1));
  PetscCall(MatMult(matrix, solution, right_side));

  for (int solve = 0; solve < SOLVES; solve++) {
    PetscInt iterations;
    PetscReal error;
    PetscCall(KSPSolve(solver, right_side, solution));
    PetscCall(KSPGetIterationNumber(solver, &iterations));
    PetscCall(VecShift(solution, -1));
    PetscCall(VecNorm(solution, NORM_2, &error));
    total += iterations;
    errors += error;
  }
  PetscCall(PetscPrintf(PETSC_COMM_WORLD, "%" PetscInt_FMT " iterations, mean error %.17e\n", total, errors / SOLVES));

  PetscCall(KSPDestroy(&solver));
  PetscCall(VecDestroy(&solution));
  PetscCall(VecDestroy(&right_side));
  PetscCall(MatDestroy(&matrix));
  return PetscFinalize();
}
