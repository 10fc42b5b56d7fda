// Prints the names that a declaration file exports, and their members. public-names.txt holds the SDK's.

const ts = require("typescript");

const file = process.argv[2];
const program = ts.createProgram([file], { module: ts.ModuleKind.NodeNext, noLib: true, types: [] });
const checker = program.getTypeChecker();

function membersOf(name, type, depth) {
  const members = checker.getPropertiesOfType(type).filter((each) => {
    const isPrivate = ts.getDeclarationModifierFlagsFromSymbol(each) & ts.ModifierFlags.Private;
    return !isPrivate && /^[a-z]\w*$/i.test(each.name);
  });
  return members.flatMap((each) => {
    const path = `${name}.${each.name}`;
    return [path, ...(depth > 1 ? membersOf(path, checker.getTypeOfSymbol(each), depth - 1) : [])];
  });
}

const exported = checker.getExportsOfModule(checker.getSymbolAtLocation(program.getSourceFile(file)));
const names = exported.flatMap((alias) => {
  const symbol = alias.flags & ts.SymbolFlags.Alias ? checker.getAliasedSymbol(alias) : alias;
  return symbol.flags & ts.SymbolFlags.Type
    ? [alias.name, ...membersOf(alias.name, checker.getDeclaredTypeOfSymbol(symbol), 1)]
    : [alias.name, ...membersOf(alias.name, checker.getTypeOfSymbol(symbol), 2)];
});
console.log(names.sort().join("\n"));
